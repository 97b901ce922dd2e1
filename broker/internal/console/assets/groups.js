import {busiest, chart} from './chart.js';
import {h} from './dom.js';
import {lags} from './history.js';
import {card, link, matches, meter, most, pill, plural, short, sum, table, whole} from './parts.js';

const statePill = state => pill({Stable: 'good', Empty: 'plain', Dead: 'plain'}[state] ?? 'warn', state);
const known = n => n < 0 ? null : n;

export function groupTable(list) {
  const worst = most(list, g => g.lag);
  return table(['Group', 'State', '>Members', 'Topics', '>Coordinator', '>Lag', ''], list, g => [
    link('groups', g.id),
    statePill(g.state),
    whole(g.members),
    h('div.list', (g.topics ?? []).map(name => link('topics', name))),
    g.coordinator,
    (g.partial ? 'at least ' : '') + whole(g.lag),
    meter(g.lag / worst, 'accent'),
  ], 'No groups.');
}

export function groups({groups, filter}) {
  const shown = groups.groups.filter(g => matches(g.id, filter));
  return [
    card('Lag', 'the groups furthest behind', chart(lags, busiest(lags, 'groups', shown.map(g => g.id)), short)),
    card('Groups', plural(shown.length, 'group'), groupTable(shown)),
  ];
}

export function group({detail}) {
  const members = detail.members ?? [], progress = detail.progress ?? [];
  const owners = new Map(members.flatMap(m => Object.entries(m.owns).flatMap(([topic, ids]) => (ids ?? []).map(id => [`${topic}/${id}`, m]))));
  const worst = most(progress, p => p.lag);
  const facts = [['Coordinator', `broker ${detail.coordinator}`], ['Protocol', detail.type], ['Assignor', detail.protocol || '–'], ['Members', whole(members.length)],
    ['Partitions with a commit', whole(progress.length)], ['Lag', whole(sum(progress, p => known(p.lag)))]];
  return [
    h('h1', h('a.muted', {href: '#groups'}, 'Groups'), h('span', detail.id), statePill(detail.state)),
    h('div.pair',
      card('Lag', null, chart(lags, [{name: detail.id, value: s => s.groups.get(detail.id)}], short)),
      card('Summary', null, h('dl', facts.map(([name, value]) => [h('dt', name), h('dd', value)])))),
    card('Members', null, table(['Client', 'Host', 'Assigned', 'Member id'], members, m => [
      m.clientId,
      h('code.whole', m.host.replace(/^\//, '')),
      Object.entries(m.owns).map(([topic, ids]) => h('div.chips', link('topics', topic), (ids ?? []).map(id => h('span.chip.follower', id)))),
      h('code.muted', m.id),
    ], 'Nobody is consuming.')),
    card('Offsets', null, table(['Topic', '>Partition', 'Client', '>Committed', '>Next offset', '>Lag', ''], progress, p => [
      link('topics', p.topic),
      p.partition,
      owners.get(`${p.topic}/${p.partition}`)?.clientId ?? '–',
      whole(p.committed),
      whole(known(p.end)),
      whole(known(p.lag)),
      meter(known(p.lag) / worst, 'accent'),
    ], 'Nothing is committed.')),
  ];
}
