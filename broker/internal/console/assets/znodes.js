import {h} from './dom.js';
import {bytes, card, empty, link, pill, whole} from './parts.js';
import {table} from './table.js';

// Indenting the text itself keeps the digits of numbers that JavaScript would round.
function indented(content) {
  try {
    JSON.parse(content);
  } catch {
    return content;
  }
  let depth = 0;
  const newLine = step => '\n' + '  '.repeat(depth += step);
  return content.replace(/"(?:[^"\\]|\\.)*"|\[[-\d,\s]*\]|\{\s*\}|[{}[\],:]|\s+/g, token => {
    if (token === '{' || token === '[') return token + newLine(1);
    if (token === '}' || token === ']') return newLine(-1) + token;
    return {',': ',' + newLine(0), ':': ': '}[token] ?? token.trim();
  });
}

export function znodes({detail, filter}) {
  const names = detail.path.split('/').filter(Boolean);
  const pathTo = count => '/' + names.slice(0, count).join('/');
  const columns = [{title: 'Name', cell: name => link('znodes', '/' + [...names, name].join('/'), name), sort: name => name}];
  return [
    h('h1.path', link('znodes', '/', 'ZooKeeper'), names.map((name, i) => link('znodes', pathTo(i + 1), name)), detail.ephemeral && pill('accent', 'ephemeral')),
    h('div.browser',
      card('Children', !detail.denied && whole(detail.children.length),
        table('children', columns, detail.children, {key: name => name, filter, words: name => name, order: 'Name', none: detail.denied ? 'Not readable.' : 'None.'})),
      card('Content', !detail.denied && `${bytes(detail.bytes)}, version ${detail.version}, written ${new Date(detail.modified).toLocaleString()}`,
        !!detail.meaning && h('p.meaning', detail.meaning),
        detail.content ? h('pre', indented(detail.content)) : empty(detail.denied ? 'Not readable.' : 'No data.'))),
  ];
}
