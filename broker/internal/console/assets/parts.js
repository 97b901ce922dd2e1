// The pieces that several pages are made of.
import {h} from './dom.js';

const rowsShown = 500;

export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
export const most = (items, value) => items.reduce((top, item) => Math.max(top, value(item) ?? 0), 0);
export const whole = n => n == null ? '–' : Math.round(n).toLocaleString('en-US');
export const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? '' : 's'}`;

function scaled(n, step, units) {
  if (n == null) return '–';
  let unit = 0;
  for (; n >= 999.5 && unit < units.length - 1; unit++) n /= step;
  return Number(n.toFixed(n < 100 && (unit > 0 || n < 10) ? 1 : 0)) + units[unit];
}

export const short = n => scaled(n, 1000, ['', 'k', 'M', 'G', 'T']);
export const bytes = n => scaled(n, 1000, [' B', ' kB', ' MB', ' GB', ' TB', ' PB']);

export const link = (page, name, text = name) => h('a', {href: `#${page}/${encodeURIComponent(name)}`}, text === '' ? h('em', 'empty id') : text);
export const pill = (tone, text) => h(`span.pill.${tone}`, text);
export const empty = text => h('p.empty', text);
export const meter = (share, tone = 'plain') => h(`span.meter.${tone}`, h('i', {style: {width: `${(100 * Math.min(1, share || 0)).toFixed(1)}%`}}));
export const stat = (name, value, note, tone = 'plain') => h(`div.card.stat.${tone}`, h('h2', name), h('strong', value), h('small', note));
export const card = (title, aside, ...content) => h('section.card', h('div.head', h('h2', title), h('div.aside', aside)), content);
export const matches = (name, filter) => name.toLowerCase().includes(filter.toLowerCase());

// A heading that starts with > marks a column of numbers.
export function table(headings, items, cells, none) {
  if (!items.length) return empty(none);
  const cell = (tag, i, content) => h(headings[i].startsWith('>') ? `${tag}.number` : tag, [content]);
  return [
    h('div.scroll', h('table',
      h('thead', h('tr', headings.map((text, i) => cell('th', i, text.replace('>', ''))))),
      h('tbody', items.slice(0, rowsShown).map(item => h('tr', cells(item).map((content, i) => cell('td', i, content))))))),
    items.length > rowsShown && empty(`${whole(items.length - rowsShown)} more are left out.`),
  ];
}

export function condition(p) {
  if (p.leader < 0) return 'offline';
  if (p.isr.length < p.minIsr) return 'under minimum ISR';
  return p.isr.length < p.replicas.length ? 'under-replicated' : 'in sync';
}

const tones = {'offline': 'bad', 'under minimum ISR': 'bad', 'under-replicated': 'warn', 'in sync': 'good'};

// verdict names the worst condition among the partitions.
export function verdict(partitions) {
  for (const [name, tone] of Object.entries(tones)) {
    const count = sum(partitions, p => +(condition(p) === name));
    if (count) return {tone, text: tone === 'good' || partitions.length === 1 ? name : `${whole(count)} ${name}`};
  }
  return {tone: 'good', text: 'in sync'};
}

export function verdictPill(partitions) {
  const {tone, text} = verdict(partitions);
  return pill(tone, text);
}

export function role(p, broker) {
  if (p.leader < 0) return 'offline';
  if (p.leader === broker) return 'leader';
  return p.isr.includes(broker) ? 'follower' : 'behind';
}

export const roleNames = {leader: 'leader', follower: 'in sync', behind: 'out of sync', offline: 'no leader'};
export const roleLegend = () => Object.entries(roleNames).map(([name, text]) => h('span.key', h(`i.chip.${name}`), text));
