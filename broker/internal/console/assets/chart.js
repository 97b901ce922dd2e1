import {h, svg} from './dom.js';
import {most, sum} from './parts.js';

const width = 600, height = 150, linesShown = 4;

// The axis ends at a round number whose half is round too.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return [2, 4, 6, 8, 10].map(step => step * power).find(top => top >= n);
}

// chart draws lines, each {name, value(sample), dashed}, over samples that have a time in at.
export function chart(samples, lines, format) {
  const now = samples.at(-1)?.at ?? 0;
  const span = Math.max(30_000, now - (samples[0]?.at ?? 0));
  const top = ceiling(most(lines, line => most(samples, line.value)));
  const x = sample => (width * (1 - (now - sample.at) / span)).toFixed(1);
  const drawn = samples.length < 2 ? [] : lines.map((line, i) => {
    const points = samples.map(s => `${x(s)},${(height * (1 - (line.value(s) ?? 0) / top)).toFixed(1)}`).join(' ');
    return svg('g', {class: `line color${i}`},
      svg('polygon', {points: `${x(samples[0])},${height} ${points} ${width},${height}`}),
      svg('polyline', {points, 'stroke-dasharray': line.dashed ? '5 5' : null}));
  });
  return h('div.chart',
    h('div.axis', [top, top / 2, 0].map(n => h('span', format(n)))),
    svg('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', 'aria-hidden': 'true'},
      [0, height / 2, height].map(y => svg('line', {x1: 0, x2: width, y1: y, y2: y})), drawn),
    h('div.times', h('span', `${Math.round(span / 1000)} s ago`), h('span', 'now')),
    h('div.legend', lines.map((line, i) =>
      h('span.key', h(`i.dot.color${i}`), h('span.name', line.name), h('b', format(samples.length ? line.value(samples.at(-1)) : null))))));
}

// busiest makes lines of the largest entries of a map in each sample. They are
// ordered by name, so that a line keeps its colour while another overtakes it.
export function busiest(samples, field, names) {
  const totals = new Map(names.map(name => [name, sum(samples, s => s[field].get(name))]));
  return names.toSorted((a, b) => totals.get(b) - totals.get(a)).slice(0, linesShown).sort()
    .map(name => ({name, value: s => s[field].get(name)}));
}
