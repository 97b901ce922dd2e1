// What is wrong: the reasons that klamm status gives, and the doctor's findings.
import {damageCard} from './damage.js';
import {h} from './dom.js';
import {card, condition, conditionPills, duration, empty, link, pill, plural, replicaChips, roleLegend, severity} from './parts.js';
import {table} from './table.js';

// The doctor's report counts as old after this many seconds. It usually scans at least once a minute.
const oldReport = 180;

const troubles = ({cluster, groups}) => [...cluster.troubles ?? [], ...groups?.troubles ?? []].sort((a, b) => a.rank - b.rank);
const tone = trouble => trouble.critical ? 'bad' : 'warn';

// statusPills says healthy only if everything has answered and nothing is wrong.
export function statusPills(state) {
  const [worst, ...others] = troubles(state);
  if (worst) return [pill(tone(worst), worst.text), others.length > 0 && pill('plain', `and ${others.length} more`)];
  if (!state.groups) return [pill('plain', 'loading')];
  const findings = state.doctor?.findings?.length ?? 0;
  const unknown = state.cluster.gaps || state.groups.gaps;
  return [unknown ? pill('warn', 'partly unknown') : pill('good', 'healthy'), findings > 0 && pill('warn', plural(findings, 'finding'))];
}

export function troubleCard(state, aside) {
  const all = troubles(state);
  return all.length > 0 && card('Not healthy', aside,
    h('ul.findings.troubles', all.map(t => h('li', pill(tone(t), t.critical ? 'critical' : 'warning'), t.text))));
}

const partitionColumns = [
  {title: 'Partition', cell: p => link('topics', p.topic, p.name), sort: p => p.name},
  {title: 'State', cell: p => conditionPills([p]), sort: p => 2 * severity([p]) - p.internal, worst: true},
  {title: 'On brokers', cell: replicaChips},
  {title: 'In sync', cell: p => `${p.leader < 0 ? 0 : p.isr.length} of ${p.replicas.length}, needs ${p.minIsr}`},
];

export function health(state) {
  const {cluster, groups, filter} = state;
  const troubled = cluster.topics.flatMap(t => t.partitions.filter(p => p.problem || p.adding)
    .map(p => ({...p, topic: t.name, internal: t.internal, name: `${t.name}-${p.id}`})));
  const unknown = !groups || cluster.gaps || groups.gaps;
  return [
    troubleCard(state, 'the worst first') || card('Status', null, empty(unknown ? 'Nothing is wrong in what has answered so far.' : 'Healthy.')),
    troubled.length > 0 && card('Partitions', roleLegend(),
      table('partitions', partitionColumns, troubled, {key: p => p.name, order: 'State', filter, words: p => `${p.name} ${condition(p)}`, rows: 10})),
    damageCard(cluster),
    doctorCard(state),
  ];
}

function doctorCard({doctor, doctorError}) {
  const title = "The doctor's findings", failure = doctorError ?? doctor?.error;
  if (failure) return card(title, null, empty(`Unknown: ${failure}.`));
  if (!doctor?.done) return card(title, null, empty('The doctor is examining the cluster…'));
  const list = (findings, tone) => h('ul.findings', findings.map(f => h('li',
    pill(tone, f.kind), h('b', f.problem), h('p', h('span.muted', 'Cause: '), f.cause), !!f.cure && h('p', h('span.muted', 'Cure: '), f.cure))));
  const outdated = doctor.outdated || doctor.ageSeconds > oldReport;
  return card(title, `examined ${duration(Math.round(doctor.ageSeconds))} ago${outdated ? '; out of date, and being renewed' : ''}`,
    h(outdated ? 'div.outdated' : 'div',
      doctor.findings.length > 0 && list(doctor.findings, 'bad'),
      doctor.young.length > 0 && [h('h3', 'Under a minute old, and may pass'), list(doctor.young, 'warn')],
      doctor.findings.length + doctor.young.length === 0 &&
        empty(`Nothing wrong in ${plural(doctor.brokers, 'broker')}, ${plural(doctor.partitions, 'partition')} and ${plural(doctor.groups, 'group')}.`),
      doctor.advice.length > 0 && [h('h3', 'Notes'), h('ul.findings', doctor.advice.map(text => h('li', text)))]));
}
