import {busiest, chart} from './chart.js';
import {damageCard} from './damage.js';
import {h} from './dom.js';
import {groupCount, totalLag} from './groups.js';
import {troubleCard} from './health.js';
import {rates, recordRate} from './history.js';
import {partitionMap} from './partitions.js';
import {atLeast, bytes, card, conditions, count, figure, meter, named, pill, plural, roleLegend, severity, short, stat, total, whole} from './parts.js';
import {numberColumn, table} from './table.js';

const topicsMapped = 6;

export function overview(state) {
  const {cluster, groups} = state;
  const partitions = cluster.topics.flatMap(t => t.partitions);
  const topics = cluster.topics.filter(t => !t.internal);
  const up = count(cluster.brokers, b => b.state === 'up');
  const away = ['down', 'unreachable'].map(name => [count(cluster.brokers, b => b.state === name), name]).filter(([n]) => n).map(pair => pair.join(' '));
  const found = conditions(partitions), inSync = found[0].tone === 'good';
  const sum = totals => total(totals, t => t.value, totals.some(t => t.partial));
  const flow = (name, field) => ({name, value: s => s.bytes[field]});
  const consumed = {...flow('consumed', 'out'), dashed: true}; // it often lies on the other
  return [
    troubleCard(state, h('a', {href: '#health'}, 'Causes and cures')),
    h('div.stats', {'data-key': 'stats'},
      stat('Brokers', whole(up), away.join(', ') || 'all live', away.length ? 'bad' : 'plain'),
      stat('Partitions', whole(partitions.length), inSync ? 'all in sync' : found.map(c => c.text).join(', '), inSync ? 'plain' : found[0].tone),
      stat('Records in', figure(sum(topics.map(t => recordRate(t.name))), n => `${short(n)}/s`), `to ${plural(topics.length, 'topic')}`),
      groups ? stat('Group lag', figure(totalLag(groups), short), `in ${groupCount(groups)}`) : stat('Group lag', '–', 'loading'),
      stat('On disk', figure(sum(cluster.brokers.map(stored)), bytes), 'with all replicas')),
    damageCard(cluster),
    h('div.pair',
      card('Records per second', 'whole cluster, busiest topics', chart(rates, busiest(rates, 'records', topics.map(t => t.name)), short)),
      card('Bytes per second', `broker ${cluster.self}`, chart(rates, [flow('produced', 'in'), consumed, flow('replicated', 'copied')], bytes))),
    card('Brokers', null, brokerTable(cluster, partitions)),
    card(h('a', {href: '#partitions'}, 'Partitions over brokers'), roleLegend(),
      partitionMap(cluster.brokers, cluster.topics.filter(t => !t.internal || severity(t.partitions) > 0), topicsMapped)),
  ];
}

function brokerTable(cluster, partitions) {
  const unwell = b => b.state !== 'up' || b.dirs?.some(dir => dir.failed);
  return table('brokers', [
    {
      title: 'Broker', sort: b => b.id - (unwell(b) ? 2 ** 32 : 0),
      cell: b => [h('b.id', b.id), b.state !== 'up' && pill('bad', b.state), b.id === cluster.controller && pill('accent', 'controller'),
        b.maintenance && pill('warn', 'maintenance'), b.id === cluster.self && pill('plain', 'this console')],
    },
    {title: 'Listeners', cell: b => Object.entries(b.listeners).map(([name, address]) => h('div', h('code', h('span.muted', `${name}://`), named(address))))},
    {title: 'Rack', cell: b => named(b.rack ?? '–'), sort: b => b.rack ?? ''},
    numberColumn('Leads', b => count(partitions, p => p.leader === b.id)),
    numberColumn('Replicas', b => count(partitions, p => p.replicas.includes(b.id))),
    {title: 'Logs', number: true, cell: b => figure(stored(b), bytes), sort: b => atLeast(stored(b))},
    {title: 'Disk', cell: b => (b.dirs ?? []).map(disk)},
  ], cluster.brokers, {key: b => b.id, order: 'Broker'});
}

const stored = broker => total([broker], b => b.bytes, broker.dirs?.some(dir => dir.failed));

function disk(dir) {
  if (dir.failed) return h('div.disk', pill('bad', dir.stalled ? 'stalled' : 'failed'), h('code', named(dir.path)));
  if (dir.total <= 0 || dir.free < 0) return h('div.disk.muted', {title: dir.path}, 'room unknown');
  const used = 1 - dir.free / dir.total;
  return h('div.disk', {title: dir.path}, meter(used, used > 0.9 ? 'bad' : 'plain'), h('span.muted', `${bytes(dir.free)} free`));
}
