// Tables that filter, sort and page. Their state is in the address, and main.js applies a button's data-set to it.
import {address} from './address.js';
import {h} from './dom.js';
import {empty, whole} from './parts.js';

const collator = new Intl.Collator('en', {numeric: true});

// What is unknown counts as the greatest, so it is never hidden behind the rows that are fine.
function compare(a, b) {
  if (a == null || b == null) return (a == null) - (b == null);
  return typeof a === 'string' ? collator.compare(a, b) : a - b;
}

// matching keeps the items that have every word of the filter.
export function matching(items, filter, words) {
  const wanted = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return wanted.length ? items.filter(item => {
    const text = words(item).toLowerCase();
    return wanted.every(word => text.includes(word));
  }) : items;
}

// A column is {title, cell(item), sort(item), number, worst}. It sorts only if it has sort, and
// from the greatest down at first if it is a number or worst. order names the column to begin with.
// key(item) tells the rows apart, and orders those that are equal.
export function table(id, columns, items, {key, order, none, filter = '', words, rows = 50, kind = ''}) {
  const matches = matching(items, filter, words);
  if (!matches.length) return empty(items.length ? `None of the ${whole(items.length)} matches the filter.` : none);

  const {options} = address();
  const firstOrder = column => ((column.worst ?? column.number) ? '-' : '') + column.title;
  const columnOf = text => columns.find(c => c.sort && c.title === text?.replace(/^-/, ''));
  const chosen = columnOf(options.get(`${id}.sort`)) ? options.get(`${id}.sort`) : firstOrder(columnOf(order));
  const by = columnOf(chosen), sign = chosen.startsWith('-') ? -1 : 1;
  const sorted = matches.map(item => ({item, value: by.sort(item), key: String(key(item))}))
    .sort((a, b) => sign * compare(a.value, b.value) || compare(a.key, b.key));

  const last = Math.ceil(sorted.length / rows);
  const page = Math.min(last, Math.max(1, parseInt(options.get(`${id}.page`), 10) || 1));
  const button = (text, changes, disabled) => h('button', {type: 'button', 'data-set': JSON.stringify(changes), 'aria-disabled': disabled ? 'true' : null}, text);
  const turn = (text, to) => button(text, {[`${id}.page`]: to > 1 ? to : null}, to === page);

  function heading(column) {
    const next = column !== by ? firstOrder(column) : (sign > 0 ? '-' : '') + column.title;
    return h(column.number ? 'th.number' : 'th', {scope: 'col', 'aria-sort': column === by ? (sign > 0 ? 'ascending' : 'descending') : null},
      column.sort ? button(column.title, {[`${id}.sort`]: next, [`${id}.page`]: null}) : column.title);
  }

  return [
    h('div.scroll', {tabindex: 0, role: 'region', 'aria-label': id, 'data-key': id}, h(`table${kind}`,
      h('thead', h('tr', columns.map(heading))),
      h('tbody', sorted.slice((page - 1) * rows, page * rows).map(row => h('tr', {'data-key': row.key},
        columns.map(c => h(c.number ? 'td.number' : 'td', {'data-title': c.title || null}, [c.cell(row.item)]))))))),
    last > 1 && h('div.pager', {'data-key': `${id}.pager`},
      h('span', `${whole((page - 1) * rows + 1)} to ${whole(Math.min(page * rows, sorted.length))} of ${whole(sorted.length)}`),
      turn('First', 1), turn('Previous', Math.max(1, page - 1)), turn('Next', Math.min(last, page + 1)), turn('Last', last)),
  ];
}

export const numberColumn = (title, value, format = whole) => ({title, number: true, sort: value, cell: item => format(value(item))});
