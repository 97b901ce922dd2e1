import {h} from './dom.js';
import {card, condition, empty, link, matches, plural, role, roleLegend, roleNames} from './parts.js';

// These bound what a browser must draw. Trouble comes first, so it is never what is left out.
const topicsShown = 60, chipsShown = 100;

const troubled = p => condition(p) !== 'in sync';
const troubleFirst = (items, test) => [...items.filter(test), ...items.filter(item => !test(item))];

export function partitionMap(brokers, topics, limit) {
  if (!topics.length) return empty('No topics.');
  const rows = troubleFirst(topics, t => t.partitions.some(troubled)).slice(0, limit);
  return [
    h('div.scroll', h('table.map',
      h('thead', h('tr', h('th', 'Topic'), brokers.map(b => h(b.live ? 'th' : 'th.down', `Broker ${b.id}${b.live ? '' : ', down'}`)))),
      h('tbody', rows.map(t => h('tr', h('td', link('topics', t.name)), brokers.map(b => h('td', chips(t, b.id)))))))),
    topics.length > limit && empty(`${plural(topics.length - limit, 'more topic')}, which a filter on the Partitions page finds.`),
  ];
}

function chips(topic, broker) {
  let held = topic.partitions.filter(p => p.replicas.includes(broker));
  if (held.length > chipsShown) held = troubleFirst(held, troubled);
  return h('div.chips',
    held.slice(0, chipsShown).map(p => h(`span.chip.${role(p, broker)}`, {title: `${topic.name}-${p.id}: ${roleNames[role(p, broker)]}`}, p.id)),
    held.length > chipsShown && h('span.muted', `+${held.length - chipsShown}`));
}

export function partitions({cluster, filter}) {
  const topics = cluster.topics.filter(t => matches(t.name, filter)).sort((a, b) => a.internal - b.internal);
  return [card('Partitions over brokers', roleLegend(), partitionMap(cluster.brokers, topics, topicsShown))];
}
