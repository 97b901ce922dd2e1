import {chart} from './chart.js';
import {h} from './dom.js';
import {groupTable} from './groups.js';
import {rates, recordRate} from './history.js';
import {stateColumn, topicWords} from './partitions.js';
import {
  atLeast, bytes, card, condition, conditionPills, empty, figure, link, most, named, pill, plural, replicaChips, roleLegend, severity, short, total, whole,
} from './parts.js';
import {matching, numberColumn, table} from './table.js';

const keySettings = ['cleanup.policy', 'min.insync.replicas', 'retention.ms', 'retention.bytes', 'segment.bytes'];

const totalColumn = (title, sum, format) => ({title, number: true, cell: item => figure(sum(item), format), sort: item => atLeast(sum(item))});
// A group that cannot be read may read any topic.
const readersKnown = groups => !!groups?.complete && !groups.groups.some(g => g.problem);

export function topics({cluster, groups, filter}) {
  const readers = Map.groupBy((groups?.groups ?? []).flatMap(g => g.topics ?? []), name => name), partial = !readersKnown(groups);
  return [card('Topics', plural(matching(cluster.topics, filter, topicWords).length, 'topic'), table('topics', [
    {title: 'Name', cell: t => [link('topics', t.name), t.internal && pill('plain', 'internal')], sort: t => t.name},
    stateColumn,
    numberColumn('Partitions', t => t.partitions.length),
    numberColumn('Replicas', t => most(t.partitions, p => p.replicas.length - (p.adding?.length ?? 0))),
    totalColumn('Records/s', t => recordRate(t.name), short),
    totalColumn('Size', t => total(t.partitions, p => p.bytes), bytes),
    totalColumn('Groups', t => ({value: readers.get(t.name)?.length ?? 0, partial}), whole),
  ], cluster.topics, {key: t => t.name, order: 'State', filter, words: topicWords, none: 'No topics.'}))];
}

export function topic({cluster, groups, name, detail, filter}) {
  const partitions = cluster.topics.find(t => t.name === name)?.partitions;
  if (!partitions) return [empty('Loading…')]; // it is newer than the last list of topics
  const isKey = s => s.own || keySettings.includes(s.name);
  const settings = list => h('dl', list.map(s => [h('dt', s.name), h('dd', h('code', s.value), s.own && pill('accent', 'set on the topic'))]));
  return [
    h('h1', h('a.muted', {href: '#topics'}, 'Topics'), named(name), conditionPills(partitions)),
    h('div.pair',
      card('Records per second', 'whole cluster', chart(rates, [{name, value: s => s.records.get(name)}], short)),
      card('Settings', null, settings(detail.settings.filter(isKey)), h('details', h('summary', 'The others'), settings(detail.settings.filter(s => !isKey(s)))))),
    card('Partitions', roleLegend(), table('partitions', [
      {...numberColumn('Partition', p => p.id, String), worst: false},
      {title: 'On brokers', cell: replicaChips},
      {title: 'State', cell: p => conditionPills([p]), sort: p => severity([p]), worst: true},
      numberColumn('Epoch', p => p.epoch),
      numberColumn('First offset', p => detail.partitions[p.id]?.start),
      numberColumn('Next offset', p => p.end),
      numberColumn('Size', p => p.bytes, bytes),
      {title: `Segments on broker ${cluster.self}`, cell: p => segments(detail.partitions[p.id])},
    ], partitions, {key: p => p.id, order: 'State', filter, words: p => `${p.id} ${condition(p)}`, none: 'No partitions.'})),
    card('Groups that read it', null, groupTable((groups?.groups ?? []).filter(g => g.topics?.includes(name)), readersKnown(groups))),
  ];
}

function segments(partition) {
  if (!partition?.segments) return h('span.muted', 'no replica here');
  const file = s => `${String(s.base).padStart(20, '0')}.log`;
  return h('details.segments',
    h('summary', h('span.strip', partition.segments.map(s => h('i', {title: `${file(s)}, ${bytes(s.bytes)}`, style: {'flex-grow': s.bytes + 1}}))), plural(partition.segmentCount, 'segment')),
    h('pre', partition.segments.map(s => `${file(s)}  ${bytes(s.bytes).padStart(8)}`).join('\n')));
}
