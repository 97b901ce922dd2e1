// The broker keeps no history. The charts draw what this page has seen since it was opened.
// They hold only exact figures, since a partial sum would draw a dip that never happened.
import {exact, known, total} from './parts.js';

const kept = 5 * 60_000;
// A rate over a longer time than this would not be the present one.
const longestInterval = 20_000;

// A rate is {at, records, bytes}: records maps a topic to what the whole cluster
// takes in each second, and bytes has this broker's own in, out and copied.
export const rates = [];
// A lag is {at, groups}, which maps a group to its lag.
export const lags = [];

let previous, latestRates = new Map();

function remember(series, sample) {
  if (sample.at > (series.at(-1)?.at ?? 0)) series.push(sample);
  while (series[0].at < sample.at - kept) series.shift();
}

export function noteCluster(cluster) {
  const before = previous;
  previous = cluster;
  if (!before || cluster.at === before.at) return;
  const interval = cluster.at - before.at;
  const earlier = new Map(before.topics.map(t => [t.name, t])), comparable = interval > 0 && interval < longestInterval;
  // The rate of what has started again is unknown. A new topic's bytes count from 0.
  const rate = (now, then) => !comparable || now == null || then == null || now < then ? null : 1000 * (now - then) / interval;
  const flow = field => exact(total(cluster.topics, t => rate(t[field], earlier.get(t.name)?.[field] ?? 0)));
  latestRates = new Map(cluster.topics.map(t => [t.name, total(t.partitions, p => rate(p.end, earlier.get(t.name)?.partitions[p.id]?.end))]));
  const records = new Map([...latestRates].map(([name, sum]) => [name, exact(sum)]));
  remember(rates, {at: cluster.at, records, bytes: {in: flow('in'), out: flow('out'), copied: flow('copied')}});
}

export function noteGroups(list) {
  remember(lags, {at: list.at, groups: new Map(list.groups.map(g => [g.id, g.partial ? null : known(g.lag)]))});
}

// recordRate returns a total.
export const recordRate = topic => latestRates.get(topic) ?? {value: 0, partial: true};
