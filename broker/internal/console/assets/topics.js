import {chart} from './chart.js';
import {h} from './dom.js';
import {groupTable} from './groups.js';
import {rates, recordRate} from './history.js';
import {bytes, card, link, matches, most, pill, plural, role, roleLegend, roleNames, short, sum, table, verdictPill, whole} from './parts.js';

const keySettings = ['cleanup.policy', 'min.insync.replicas', 'retention.ms', 'retention.bytes', 'segment.bytes'];

export function topics({cluster, groups, filter}) {
  const shown = cluster.topics.filter(t => matches(t.name, filter)).sort((a, b) => a.internal - b.internal);
  return [card('Topics', plural(shown.length, 'topic'), table(['Name', 'State', '>Partitions', '>Replicas', '>Records/s', '>Size', '>Groups'], shown, t => [
    [link('topics', t.name), t.internal && pill('plain', 'internal')],
    verdictPill(t.partitions),
    whole(t.partitions.length),
    most(t.partitions, p => p.replicas.length),
    short(recordRate(t.name)),
    bytes(sum(t.partitions, p => p.bytes)),
    whole(readers(groups, t.name).length),
  ], 'No topics.'))];
}

const readers = (groups, name) => groups.groups.filter(g => g.topics?.includes(name));

export function topic({cluster, groups, name, detail}) {
  const partitions = cluster.topics.find(t => t.name === name)?.partitions ?? [];
  const isKey = s => s.own || keySettings.includes(s.name);
  const settings = list => h('dl', list.map(s => [h('dt', s.name), h('dd', h('code', s.value), s.own && pill('accent', 'set on the topic'))]));
  return [
    h('h1', h('a.muted', {href: '#topics'}, 'Topics'), h('span', name), verdictPill(partitions)),
    h('div.pair',
      card('Records per second', 'whole cluster', chart(rates, [{name, value: s => s.records.get(name)}], short)),
      card('Settings', null, settings(detail.settings.filter(isKey)), h('details', h('summary', 'The others'), settings(detail.settings.filter(s => !isKey(s)))))),
    card('Partitions', roleLegend(), table(['>Partition', 'On brokers', 'State', '>Epoch', '>First offset', '>Next offset', '>Size', `Segments on broker ${cluster.self}`], partitions, p => [
      p.id,
      h('div.chips', p.replicas.map(id => h(`span.chip.${role(p, id)}`, {title: `broker ${id}: ${roleNames[role(p, id)]}`}, id))),
      verdictPill([p]),
      p.epoch,
      whole(detail.partitions[p.id]?.start),
      whole(p.end),
      bytes(p.bytes),
      segments(detail.partitions[p.id]),
    ], 'No partitions.')),
    card('Groups that read it', null, groupTable(readers(groups, name))),
  ];
}

function segments(partition) {
  if (!partition?.segments) return h('span.muted', 'no replica here');
  const file = s => `${String(s.base).padStart(20, '0')}.log`;
  return h('details.segments',
    h('summary', h('span.strip', partition.segments.map(s => h('i', {title: `${file(s)}, ${bytes(s.bytes)}`, style: {'flex-grow': s.bytes + 1}}))), plural(partition.segmentCount, 'segment')),
    h('pre', partition.segments.map(s => `${file(s)}  ${bytes(s.bytes).padStart(8)}`).join('\n')));
}
