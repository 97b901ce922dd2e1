import {h} from './dom.js';
import {card, pill, table} from './parts.js';

const shown = 20;

// The kinds of incident, the worst first.
const kinds = ['lost', 'no-copy', 'set-aside', 'damaged', 'missing', 'repaired'];

/** @returns {object[]} the incidents of all brokers, the worst first. */
export function incidents(cluster) {
  return cluster.brokers.flatMap(b => (b.incidents ?? []).map(i => ({...i, broker: b.id})))
    .sort((a, b) => kinds.indexOf(a.kind) - kinds.indexOf(b.kind));
}

/** @returns {Element[]} the card, or nothing. */
export function damageCard(cluster) {
  const all = incidents(cluster);
  if (!all.length) return [];
  return [card('Damage', all.length > shown ? `the worst ${shown}; klamm damage lists all` : 'until klamm damage acknowledge',
    table(['Partition', '>Broker', 'Records', 'Offsets', 'Detail'], all.slice(0, shown), i => [
      h('code', `${i.topic}-${i.partition}`),
      String(i.broker),
      pill(i.kind === 'repaired' ? 'plain' : 'bad', i.kind),
      i.to < 0 ? 'all' : `${i.from} to ${Math.max(i.from, i.to - 1)}`,
      i.detail,
    ]))];
}
