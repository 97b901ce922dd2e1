import {h} from './dom.js';
import {card, conditionPills, conditionWords, link, replicaChip, roleLegend, severity} from './parts.js';
import {table} from './table.js';

// This bounds what a browser must draw. The worst come first, and the topic's page has all.
const chipsShown = 100;

export const topicWords = t => `${t.name} ${conditionWords(t.partitions)}`;
// Of topics that are equally well, the internal ones come last.
export const stateColumn = {title: 'State', cell: t => conditionPills(t.partitions), sort: t => 2 * severity(t.partitions) - t.internal, worst: true};

export function partitionMap(brokers, topics, rows, filter) {
  return table('map', [
    {title: 'Topic', cell: t => link('topics', t.name), sort: t => t.name},
    stateColumn,
    ...brokers.map(b => ({title: `Broker ${b.id}${b.state === 'up' ? '' : `, ${b.state}`}`, cell: t => chips(t, b.id)})),
  ], topics, {key: t => t.name, order: 'State', filter, words: topicWords, rows, kind: '.map', none: 'No topics.'});
}

function chips(topic, broker) {
  const held = topic.partitions.filter(p => p.replicas.includes(broker));
  if (held.length > chipsShown) held.sort((a, b) => severity([b]) - severity([a]));
  return held.length > 0 && h('div.chips',
    held.slice(0, chipsShown).map(p => replicaChip(p, broker, `${topic.name}-${p.id}`, p.id)),
    held.length > chipsShown && link('topics', topic.name, `${held.length - chipsShown} more`));
}

export function partitions({cluster, filter}) {
  return [card('Partitions over brokers', roleLegend(), partitionMap(cluster.brokers, cluster.topics, 50, filter))];
}
