import {busiest, chart} from './chart.js';
import {damageCard} from './damage.js';
import {h} from './dom.js';
import {rates, recordRate} from './history.js';
import {partitionMap} from './partitions.js';
import {bytes, card, meter, pill, plural, roleLegend, short, stat, sum, table, verdict, whole} from './parts.js';

const topicsMapped = 6;

export function overview({cluster, groups}) {
  const partitions = cluster.topics.flatMap(t => t.partitions);
  const topics = cluster.topics.filter(t => !t.internal);
  const down = cluster.brokers.filter(b => !b.live).length;
  const health = verdict(partitions);
  const flow = (name, field) => ({name, value: s => s.bytes[field]});
  const consumed = {...flow('consumed', 'out'), dashed: true}; // it often lies on the other
  return [
    h('div.stats',
      stat('Brokers', whole(cluster.brokers.length - down), down ? `${down} down` : 'all live', down ? 'bad' : 'plain'),
      stat('Partitions', whole(partitions.length), health.tone === 'good' ? 'all in sync' : health.text, health.tone === 'good' ? 'plain' : health.tone),
      stat('Records in', rates.length ? `${short(sum(topics, t => recordRate(t.name)))}/s` : '–', `to ${plural(topics.length, 'topic')}`),
      stat('Group lag', short(sum(groups.groups, g => g.lag)), `in ${plural(groups.groups.length, 'group')}`),
      stat('On disk', bytes(sum(cluster.brokers, stored)), 'with all replicas')),
    ...damageCard(cluster),
    h('div.pair',
      card('Records per second', 'whole cluster, busiest topics', chart(rates, busiest(rates, 'records', topics.map(t => t.name)), short)),
      card('Bytes per second', `broker ${cluster.self}`, chart(rates, [flow('produced', 'in'), consumed, flow('replicated', 'copied')], bytes))),
    card('Brokers', null, table(['Broker', 'Listeners', 'Rack', '>Leads', '>Replicas', '>Logs', 'Disk'], cluster.brokers, b => [
      [h('b.id', b.id), !b.live && pill('bad', 'down'), b.id === cluster.controller && pill('accent', 'controller'), b.id === cluster.self && pill('plain', 'this console')],
      Object.entries(b.listeners ?? {}).map(([name, address]) => h('div', h('code', h('span.muted', `${name}://`), address))),
      b.rack ?? '–',
      whole(sum(partitions, p => +(p.leader === b.id))),
      whole(sum(partitions, p => +p.replicas.includes(b.id))),
      b.dirs ? bytes(stored(b)) : '–',
      (b.dirs ?? []).map(disk),
    ], 'The controller has not told this broker of the cluster yet.')),
    card(h('a', {href: '#partitions'}, 'Partitions over brokers'), roleLegend(), partitionMap(cluster.brokers, topics, topicsMapped)),
  ];
}

const stored = broker => sum(broker.dirs ?? [], dir => dir.logs);

function disk(dir) {
  if (dir.failed) return h('div.disk', pill('bad', 'failed'), h('code', dir.path));
  const used = 1 - dir.free / dir.total;
  return h('div.disk', {title: dir.path}, meter(used, used > 0.9 ? 'bad' : 'plain'), h('span.muted', `${bytes(dir.free)} free`));
}
