// Polls the broker and draws the page that the address's fragment names.
import {h, patch} from './dom.js';
import {group, groups} from './groups.js';
import {noteCluster, noteGroups} from './history.js';
import {overview} from './overview.js';
import {partitions} from './partitions.js';
import {incidents} from './damage.js';
import {empty, pill, plural, verdict} from './parts.js';
import {topic, topics} from './topics.js';
import {znodes} from './znodes.js';

const pollMillis = 2000;
const $ = selector => document.querySelector(selector);

// state holds the last answers. Of them, detail and missing belong to the route in detailFor.
const state = {};

function route() {
  const [, section, encoded] = location.hash.match(/^#(\w+)(?:\/(.*))?$/s) ?? [];
  let name = encoded;
  try {
    name = encoded && decodeURIComponent(encoded);
  } catch {
    // A hand-typed % stands for itself.
  }
  const query = value => encodeURIComponent(value);
  if (section === 'znodes') return {section, draw: znodes, api: `znode?path=${query(name || '/')}`, filters: true};
  if (section === 'topics' && name != null) return {section, name, draw: topic, api: `topic?name=${query(name)}`};
  if (section === 'groups' && name != null) return {section, name, draw: group, api: `group?id=${query(name)}`};
  const draw = new Map(Object.entries({partitions, topics, groups})).get(section);
  return draw ? {section, draw, filters: true} : {section: 'overview', draw: overview};
}

async function get(api) {
  // From the origin, since fetch refuses an address that has a password in it.
  const response = await fetch(new URL(`api/${api}`, location.origin + location.pathname), {signal: AbortSignal.timeout(20_000)});
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

async function loadDetail() {
  const {api} = route();
  if (!api) return;
  const answer = await get(api).then(detail => ({detail, missing: null}), error => ({detail: null, missing: error.message}));
  if (api === route().api) Object.assign(state, answer, {detailFor: api});
}

async function loadCluster() {
  try {
    const [cluster, list] = await Promise.all([get('cluster'), get('groups')]);
    cluster.topics ??= [];
    cluster.brokers ??= [];
    list.groups ??= [];
    noteCluster(cluster);
    noteGroups(list);
    Object.assign(state, {cluster, groups: list, lost: null});
  } catch (error) {
    state.lost = error.message;
  }
}

function health({cluster, lost}) {
  if (lost) return pill('bad', 'no answer');
  if (!cluster) return pill('plain', 'loading');
  const {tone, text} = verdict(cluster.topics.flatMap(t => t.partitions));
  const down = cluster.brokers.filter(b => !b.live).length;
  if (tone === 'bad') return pill(tone, text);
  if (!cluster.zooKeeper) return pill('bad', 'no ZooKeeper');
  const [worst] = incidents(cluster);
  if (worst && worst.kind !== 'repaired') return pill('bad', `records: ${worst.kind}`);
  if (cluster.controller < 0) return pill('bad', 'no controller');
  if (down) return pill('warn', `${plural(down, 'broker')} down`);
  return pill(tone, tone === 'good' ? 'healthy' : text);
}

function content(page) {
  if (!state.cluster || (page.api && page.api !== state.detailFor)) return [empty('Loading…')];
  if (page.api && !state.detail) return [empty(state.missing)];
  return page.draw({...state, name: page.name, filter: $('#filter').value});
}

function draw() {
  const page = route();
  const {cluster, lost} = state;
  const notices = lost ? [`The broker does not answer (${lost}). What is shown may be out of date.`]
    : [cluster, state.groups, page.api && state.detail].flatMap(view => view?.gaps ?? []);
  for (const a of document.querySelectorAll('nav a')) a.ariaCurrent = a.hash === `#${page.section}` ? 'page' : null;
  $('#filter').hidden = !page.filters;
  patch($('#health'), [health(state)]);
  patch($('#notices'), notices.map(text => h('p', text)));
  patch($('main'), content(page));
  if (cluster) {
    document.title = `klamm · broker ${cluster.self}`;
    patch($('footer'), [h('span', `Cluster ${cluster.id}, as broker ${cluster.self} sees it`), h('a', {href: 'metrics'}, 'Metrics')]);
  }
}

async function poll() {
  const next = new Promise(resolve => setTimeout(resolve, pollMillis));
  try {
    if (!document.hidden || !state.cluster) {
      await Promise.all([loadCluster(), loadDetail()]);
      draw();
    }
  } finally {
    next.then(poll);
  }
}

addEventListener('hashchange', () => {
  $('#filter').value = '';
  $('main').replaceChildren();
  draw();
  loadDetail().then(draw);
});
$('#filter').addEventListener('input', draw);
draw();
poll();
