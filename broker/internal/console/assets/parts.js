// The pieces that several pages are made of. An unknown number is null, and is never shown as 0.
import {h} from './dom.js';

// Longer names wrap. Shorter ones stay in one piece.
const longName = 30;

export const known = n => n == null || n < 0 ? null : n;
export const count = (items, test) => items.reduce((total, item) => total + (test(item) ? 1 : 0), 0);
export const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item) ?? 0), 0);
export const whole = n => n == null ? '–' : Math.round(n).toLocaleString('en-US');
export const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? '' : 's'}`;

// total adds up the numbers that are known. The result is partial if one is not, or if the caller says so.
export function total(items, value, partial = false) {
  const values = items.map(value);
  return {value: values.reduce((sum, n) => sum + (n ?? 0), 0), partial: partial || values.some(n => n == null)};
}

export const exact = ({value, partial}) => partial ? null : value;
export const atLeast = ({value, partial}) => partial && !value ? null : value;

// figure shows a total. A partial 0 says nothing.
export function figure(sum, format) {
  if (atLeast(sum) == null) return h('span.muted', 'unknown');
  return [sum.partial && h('span.bound', 'at least '), format(sum.value)];
}

function scaled(n, step, units) {
  if (n == null) return '–';
  if (n > 0 && n < 0.05) return `<0.1${units[0]}`;
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= step;
  return Number(n.toFixed(n < 100 && (unit > 0 || n < 10) ? 1 : 0)) + units[unit];
}

export const short = n => scaled(n, 1000, ['', 'k', 'M', 'G', 'T']);
export const bytes = n => scaled(n, 1000, [' B', ' kB', ' MB', ' GB', ' TB', ' PB']);
export const clock = time => new Date(time).toLocaleTimeString('en-GB');

export function duration(seconds) {
  if (seconds == null) return '–';
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => seconds >= 2 * size) ?? [1, 's'];
  return `${short(seconds / size)} ${unit}`;
}

export const named = text => text === '' ? h('em', 'empty id') : h(text.length > longName ? 'span.name.long' : 'span.name', text);
export const link = (page, name, text = name) => h('a', {href: `#${page}/${encodeURIComponent(name)}`}, named(text));
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const empty = text => h('p.empty', text);
export const meter = (share, tone = 'plain') => h(`span.meter.${tone}`, h('i', {style: {width: `${(100 * Math.min(1, share || 0)).toFixed(1)}%`}}));
export const stat = (name, value, note, tone = 'plain') => h(`div.card.stat.${tone}`, h('h2', name), h('strong', [value]), h('small', note));
export const card = (title, aside, ...content) =>
  h('section.card', {'data-key': title.textContent ?? title}, h('div.head', h('h2', title), h('div.aside', aside)), content);

// topicLinks names the first few topics, and has the others behind a summary.
export function topicLinks(names) {
  const few = 3, links = list => h('div.list', list.map(name => link('topics', name)));
  return [links(names.slice(0, few)), names.length > few && h('details', h('summary', `${names.length - few} more`), links(names.slice(few)))];
}

// The problems that the broker finds in a partition, the worst first.
const problems = {'offline': 'bad', 'under min ISR': 'bad', 'under-replicated': 'warn'};

export const condition = p => p.problem ?? (p.adding ? 'moving' : 'in sync');

// severity is higher for the partitions whose worst one is worse.
export const severity = partitions => most(partitions, p => ['in sync', 'moving', ...Object.keys(problems).reverse()].indexOf(condition(p)));

// conditions counts each thing that is wrong with the partitions, or under way, the worst first.
export function conditions(partitions) {
  const found = Object.entries({...problems, moving: 'plain'})
    .map(([name, tone]) => ({name, tone, n: count(partitions, p => condition(p) === name)})).filter(({n}) => n)
    .map(({name, tone, n}) => ({tone, text: partitions.length === 1 ? name : `${whole(n)} ${name}`}));
  return found.length ? found : [{tone: 'good', text: 'in sync'}];
}

export const conditionPills = partitions => conditions(partitions).map(({tone, text}) => pill(tone, text));
export const conditionWords = partitions => [...new Set(partitions.map(condition))].join(' ');

function role(p, broker) {
  if (p.leader < 0) return 'offline';
  if (p.leader === broker) return 'leader';
  if (p.isr.includes(broker)) return 'follower';
  return p.adding?.includes(broker) ? 'adding' : 'behind';
}

const roleNames = {leader: 'leader', follower: 'in sync', adding: 'being added', behind: 'out of sync', offline: 'no leader'};

// replicaChip shows a replica's role by a sign and a colour, and says it to a screen reader.
export function replicaChip(p, broker, name, text) {
  const title = `${name}: ${roleNames[role(p, broker)]}`;
  return h(`span.chip.${role(p, broker)}`, {title, role: 'img', 'aria-label': title}, text);
}

export const replicaChips = p => h('div.chips', p.replicas.map(id => replicaChip(p, id, `broker ${id}`, id)));
export const roleLegend = () => Object.entries(roleNames).map(([name, text]) => h('span.key', h(`i.chip.${name}`), text));
