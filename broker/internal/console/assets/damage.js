import {h} from './dom.js';
import {card, link, pill} from './parts.js';
import {numberColumn, table} from './table.js';

// The kinds of incident, the worst last.
const kinds = ['repaired', 'missing', 'damaged', 'set-aside', 'no-copy', 'lost'];

const columns = [
  {title: 'Partition', cell: i => link('topics', i.topic, `${i.topic}-${i.partition}`), sort: i => `${i.topic}-${i.partition}`},
  numberColumn('Broker', i => i.broker, String),
  {title: 'Records', cell: i => pill(i.kind === 'repaired' ? 'plain' : 'bad', i.kind), sort: i => kinds.indexOf(i.kind), worst: true},
  {title: 'Offsets', cell: i => i.to < 0 ? 'all' : `${i.from} to ${Math.max(i.from, i.to - 1)}`},
  {title: 'Detail', cell: i => h('div.text', i.detail)},
];

export function damageCard(cluster) {
  const all = cluster.brokers.flatMap(b => (b.incidents ?? []).map(i => ({...i, broker: b.id})));
  return all.length > 0 && card('Damage', 'until klamm damage acknowledge',
    table('damage', columns, all, {key: i => `${i.topic}-${i.partition} ${i.broker} ${i.from}`, order: 'Records', rows: 20}));
}
