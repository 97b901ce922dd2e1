import {h, svg} from './dom.js';
import {clock, most, total} from './parts.js';

const width = 600, height = 150, linesShown = 4;
// No line is drawn across a longer time without samples.
const longestStep = 15_000;

// The axis ends at a round number whose half is round too.
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 2)));
  return [2, 4, 6, 8, 10].map(step => step * power).find(top => top >= n);
}

// stretches splits the samples wherever the line's value is unknown.
function stretches(samples, line) {
  const found = [[]];
  samples.forEach((sample, i) => {
    const unknown = line.value(sample) == null;
    if (unknown || sample.at - samples[i - 1]?.at > longestStep) found.push([]);
    if (!unknown) found.at(-1).push(sample);
  });
  return found.filter(stretch => stretch.length);
}

// chart draws lines, each {name, value(sample), dashed}, over samples that have a time in at.
export function chart(samples, lines, format) {
  const now = samples.at(-1)?.at ?? 0;
  const span = Math.max(30_000, now - (samples[0]?.at ?? 0));
  const top = ceiling(most(lines, line => most(samples, line.value)));
  const x = sample => (width * (1 - (now - sample.at) / span)).toFixed(1);
  const drawn = lines.map((line, i) => svg('g', {class: `line color${i}`}, stretches(samples, line).map(stretch => {
    // The first point is given twice, so that a lone one shows as a dot.
    const points = [stretch[0], ...stretch].map(s => `${x(s)},${(height * (1 - line.value(s) / top)).toFixed(1)}`).join(' ');
    return [
      svg('polygon', {points: `${x(stretch[0])},${height} ${points} ${x(stretch.at(-1))},${height}`}),
      svg('polyline', {points, 'stroke-dasharray': line.dashed ? '5 5' : null}),
    ];
  })));
  return h('div.chart',
    h('div.axis', [top, top / 2, 0].map(n => h('span', format(n)))),
    svg('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', 'aria-hidden': 'true'},
      [0, height / 2, height].map(y => svg('line', {x1: 0, x2: width, y1: y, y2: y})), drawn),
    h('div.times', now > 0 && [h('span', clock(now - span)), h('span', clock(now))]),
    h('div.legend', lines.map((line, i) =>
      h('span.key', h(`i.dot.color${i}`), h('span.label', line.name), h('b', format(samples.length ? line.value(samples.at(-1)) : null))))));
}

// busiest makes lines of the largest entries of a map in each sample. They are
// ordered by name, so that a line keeps its colour while another overtakes it.
export function busiest(samples, field, names) {
  const totals = new Map(names.map(name => [name, total(samples, s => s[field].get(name)).value]));
  return names.toSorted((a, b) => totals.get(b) - totals.get(a)).slice(0, linesShown).sort()
    .map(name => ({name, value: s => s[field].get(name)}));
}
