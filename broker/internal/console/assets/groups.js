import {busiest, chart} from './chart.js';
import {h} from './dom.js';
import {lags} from './history.js';
import {card, clock, duration, empty, figure, known, link, meter, most, named, pill, plural, short, topicLinks, total, whole} from './parts.js';
import {matching, numberColumn, table} from './table.js';

const stateOf = g => g.state || 'unknown';
const statePill = g => pill({Stable: 'good', Empty: 'plain', Dead: 'plain'}[g.state] ?? 'warn', stateOf(g));
const members = g => g.state ? g.members : null;
const protocols = {classic: 'classic', consumer: 'consumer (KIP-848)'};
const words = g => [g.id, stateOf(g), g.protocol, ...g.topics ?? []].join(' ');

const lagOf = g => ({value: known(g.lag) ?? 0, partial: g.partial});
// A group that has nothing to read, as those of Kafka Connect, has no lag at all.
const readsNothing = g => g.lag < 0 && !g.partial;
const lagCell = g => readsNothing(g) ? h('span.muted', 'no commits') : figure(lagOf(g), whole);
// A group that cannot be read comes first. Those that never commit must not hide the one furthest behind.
const lagOrder = g => g.problem ? null : readsNothing(g) ? -1 : lagOf(g).value + (g.partial ? 0.5 : 0);

export const totalLag = list => total(list.groups, g => lagOf(g).value, !list.complete || list.groups.some(g => g.partial));
export const groupCount = (list, groups = list.groups) => (list.complete ? '' : 'at least ') + plural(groups.length, 'group');

export function groupTable(list, complete, filter) {
  const worst = most(list, g => g.lag);
  return table('groups', [
    {title: 'Group', cell: g => link('groups', g.id), sort: g => g.id},
    {title: 'Lag', number: true, cell: lagCell, sort: lagOrder},
    {title: '', cell: g => g.lag >= 0 && meter(g.lag / worst, 'accent')},
    {title: 'State', cell: g => [statePill(g), !!g.problem && h('div.text.muted', g.problem)], sort: stateOf},
    numberColumn('Members', members),
    {title: 'Topics', cell: g => topicLinks(g.topics ?? [])},
    {title: 'Protocol', cell: g => g.protocol || '–', sort: g => g.protocol},
    numberColumn('Coordinator', g => known(g.coordinator), id => id ?? '–'),
  ], list, {key: g => g.id, order: 'Lag', filter, words, none: complete ? 'No groups.' : 'No group is known, but there may be some.'});
}

export function groups({groups, filter}) {
  if (!groups) return [empty('Loading…')];
  const shown = matching(groups.groups, filter, words);
  return [
    card('Groups', groupCount(groups, shown), groupTable(groups.groups, groups.complete, filter)),
    card('Lag', 'the groups furthest behind', chart(lags, busiest(lags, 'groups', shown.map(g => g.id)), short)),
  ];
}

const host = text => h('code.name', (text ?? '').replace(/^\//, '') || '–');

const memberColumns = [
  {title: 'Client', cell: m => named(m.clientId), sort: m => m.clientId},
  {title: 'Host', cell: m => host(m.host), sort: m => m.host},
  {title: 'Assigned', cell: m => Object.entries(m.owns).map(([topic, ids]) => h('div.chips', link('topics', topic), ids.map(id => h('span.chip.follower', id))))},
  {title: 'Member id', cell: m => [!!m.instance && h('div', named(m.instance)), h('code.muted', named(m.id))], sort: m => m.instance ?? m.id},
];

const rebalanceColumns = [
  {title: 'Began', cell: r => h('span.whole', `${new Date(r.began).toLocaleDateString('en-CA')} ${clock(r.began)}`), sort: r => Date.parse(r.began), worst: true},
  {title: 'Reason', cell: r => h('div.text', r.reason + (r.client_reason ? `: ${r.client_reason}` : '')), sort: r => r.reason},
  numberColumn('Generation', r => r.generation),
  numberColumn('Took', r => known(r.seconds), duration),
  {title: 'Host', cell: r => host(r.host)},
  {title: 'Member id', cell: r => h('code.muted', named(r.member ?? '–'))},
];

export function group({detail, filter}) {
  const described = detail.state !== '', members = detail.members ?? [], progress = detail.progress ?? [];
  const owners = new Map(members.flatMap(m => Object.entries(m.owns).flatMap(([topic, ids]) => ids.map(id => [`${topic}-${id}`, m.clientId]))));
  const partition = p => `${p.topic}-${p.partition}`, owner = p => owners.get(partition(p)) ?? '–';
  const worst = most(progress, p => p.lag);
  const facts = [
    ['Lag', lagCell(detail)],
    ['Behind by', readsNothing(detail) ? '–' : figure({value: known(detail.lagSeconds) ?? 0, partial: detail.partial || detail.lagSeconds < 0}, duration)],
    ['Members', whole(described ? members.length : null)],
    ['Coordinator', detail.coordinator < 0 ? '–' : `broker ${detail.coordinator}`],
    ['Protocol', protocols[detail.type] ?? '–'],
    ['Assignor', detail.protocol || '–'],
    ['Znode', link('znodes', detail.znode)],
  ];
  return [
    h('h1', h('a.muted', {href: '#groups'}, 'Groups'), named(detail.id), statePill(detail)),
    h('div.pair',
      card('Summary', null, h('dl', facts.map(([name, value]) => [h('dt', name), h('dd', [value])]))),
      card('Lag', null, chart(lags, [{name: detail.id, value: s => s.groups.get(detail.id)}], short))),
    card('Offsets', null, table('offsets', [
      {title: 'Topic', cell: p => link('topics', p.topic), sort: partition},
      {...numberColumn('Partition', p => p.partition, String), worst: false},
      numberColumn('Lag', p => known(p.lag)),
      {title: '', cell: p => p.lag >= 0 && meter(p.lag / worst, 'accent')},
      numberColumn('Behind by', p => known(p.lag_seconds), duration),
      numberColumn('Committed', p => known(p.committed), n => n == null && !detail.problem ? 'nothing' : whole(n)),
      numberColumn('Next offset', p => known(p.end)),
      {title: 'Client', cell: p => named(owner(p)), sort: owner},
    ], progress, {key: partition, order: 'Lag', filter, words: p => `${partition(p)} ${owner(p)}`, none: detail.problem ? 'Unknown.' : 'Nothing is committed.'})),
    card('Members', null, table('members', memberColumns, members, {
      key: m => m.id, order: 'Client', filter, words: m => [m.clientId, m.host, m.id, m.instance, ...Object.keys(m.owns)].join(' '),
      none: described ? 'Nobody is consuming.' : 'Unknown.',
    })),
    card('Last rebalances', null, table('rebalances', rebalanceColumns, detail.rebalances ?? [], {
      key: r => `${r.began} ${r.generation}`, order: 'Began',
      none: detail.rebalances ? 'None since its coordinator took the group over.' : 'Unknown: its coordinator does not tell them.',
    })),
  ];
}
