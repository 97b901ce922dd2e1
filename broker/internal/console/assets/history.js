// The broker keeps no history. The charts draw what this page has seen since it was opened.
import {sum} from './parts.js';

const kept = 5 * 60_000;

// A rate is {at, records, bytes}: records maps a topic to what the whole cluster
// takes in each second, and bytes has this broker's own in, out and copied.
export const rates = [];
// A lag is {at, groups}, which maps a group to its lag.
export const lags = [];

let previous;

function remember(series, sample) {
  if (sample.at > (series.at(-1)?.at ?? 0)) series.push(sample);
  while (series[0].at < sample.at - kept) series.shift();
}

export function noteCluster(cluster) {
  const before = previous;
  previous = cluster;
  if (!before || cluster.at <= before.at) return;
  const seconds = (cluster.at - before.at) / 1000;
  const earlier = new Map(before.topics.map(t => [t.name, t]));
  // What is new, unknown or has started again counts for nothing.
  const rate = (now, then) => now == null || then == null ? 0 : Math.max(0, now - then) / seconds;
  const total = field => sum(cluster.topics, t => rate(t[field], earlier.get(t.name)?.[field]));
  const records = new Map(cluster.topics.map(t => [t.name, sum(t.partitions, p => rate(p.end, earlier.get(t.name)?.partitions[p.id]?.end))]));
  remember(rates, {at: cluster.at, records, bytes: {in: total('in'), out: total('out'), copied: total('copied')}});
}

export function noteGroups(list) {
  remember(lags, {at: list.at, groups: new Map(list.groups.map(g => [g.id, g.lag]))});
}

export const recordRate = topic => rates.at(-1)?.records.get(topic);
