// Polls the broker and draws the page that the address's fragment names.
import {address, setOptions} from './address.js';
import {clients, missingClients} from './clients.js';
import {h, patch} from './dom.js';
import {Feed} from './feed.js';
import {group, groups} from './groups.js';
import {health, statusPills} from './health.js';
import {noteCluster, noteGroups} from './history.js';
import {overview} from './overview.js';
import {partitions} from './partitions.js';
import {clock, duration, empty, pill} from './parts.js';
import {topic, topics} from './topics.js';
import {znodes} from './znodes.js';

const $ = selector => document.querySelector(selector);

// The broker may wait seconds for a silent peer before it answers. /healthz waits for nobody,
// so it tells much sooner that the broker itself has gone.
const patience = 15_000, pulsePatience = 3000;

const pulse = new Feed('healthz', pulsePatience, drawFrame, response => response.text());
const cluster = new Feed('api/cluster', patience, draw, async response => {
  const view = {topics: [], ...await response.json()};
  noteCluster(view);
  return view;
});
const groupList = new Feed('api/groups', patience, draw, async response => {
  const view = {groups: [], ...await response.json()};
  noteGroups(view);
  return view;
});
const doctor = new Feed('api/doctor', patience, () => page.draw === health ? draw() : drawFrame());
// page is the route that is open, which the address is ahead of until hashchange comes.
// detail is the feed that only this page needs, if any.
let page, detail;

function route() {
  const {section, name} = address();
  const query = encodeURIComponent;
  if (section === 'znodes') return {section, draw: znodes, api: `api/znode?path=${query(name || '/')}`};
  if (section === 'topics' && name != null) return {section, name, draw: topic, api: `api/topic?name=${query(name)}`};
  if (section === 'groups' && name != null) return {section, name, draw: group, api: `api/group?id=${query(name)}`};
  if (section === 'clients') return {section, draw: clients, api: 'api/clients'};
  const draw = new Map(Object.entries({health, partitions, topics, groups})).get(section);
  return draw ? {section, draw} : {section: 'overview', draw: overview};
}

const state = () => ({
  cluster: cluster.data, groups: groupList.data, doctor: doctor.data, doctorError: doctor.error?.message, detail: detail?.data,
  name: page.name, filter: address().options.get('filter') ?? '',
});

// staleNotice says since when the figures stand still, or is null while they are current.
function staleNotice() {
  const feeds = [cluster, groupList, detail].filter(feed => feed?.data && (feed.stale || pulse.error));
  if (!feeds.length) return null;
  const at = Math.min(...feeds.map(feed => feed.at)), error = pulse.error ?? feeds.find(feed => feed.error)?.error;
  const why = pulse.error ? `The broker does not answer (${error.message}).` : error ? `No new figures (${error.message}).` : 'Waiting for new figures.';
  return `${why} The last answer came at ${clock(at)}, ${duration(Math.round((Date.now() - at) / 1000))} ago.`;
}

function status() {
  if (pulse.error) return [pill('bad', 'no answer')];
  if (cluster.error || groupList.error) return [pill('bad', 'unknown')];
  if (cluster.stale || groupList.stale) return [pill('warn', 'out of date')];
  return cluster.data ? statusPills(state()) : [pill('plain', 'loading')];
}

// gapNotices keeps to two lines, so that they do not push the trouble itself off the screen.
function gapNotices() {
  const own = detail?.data ?? {};
  const [first, ...others] = [
    own.problem && `This group cannot be read in full: ${own.problem}.`,
    own.missing && missingClients(own),
    !groupList.data && groupList.error && `Groups are unknown: ${groupList.error.message}.`,
    [own, cluster.data, groupList.data].map(view => view?.gaps),
  ].flat(2).filter(Boolean).map(text => h('p', text));
  if (others.length > 1) return [first, h('details', h('summary', `${others.length} more things are unknown`), others)];
  return first ? [first, ...others] : [];
}

// drawFrame draws what says how far the page can be trusted. It is cheap, and runs every second.
function drawFrame() {
  const stale = staleNotice();
  patch($('#status'), status().filter(Boolean));
  patch($('#notices'), stale ? [h('p.stale', stale)] : gapNotices());
  $('main').classList.toggle('stale', !!stale);
  if (cluster.data) {
    const {id, self} = cluster.data;
    document.title = `klamm · broker ${self}`;
    patch($('footer'), [h('span', `Cluster ${id}, as broker ${self} saw it at ${clock(cluster.at)}`), h('a', {href: 'metrics'}, 'Metrics')]);
  }
}

function draw() {
  const waiting = [cluster, detail].find(feed => feed && !feed.data);
  drawFrame();
  patch($('main'), waiting ? [empty(waiting.error?.message ?? 'Loading…')] : page.draw(state()).filter(Boolean));
}

function open() {
  page = route();
  if (page.api !== detail?.path) {
    detail?.close();
    detail = page.api && new Feed(page.api, patience, draw);
  }
  for (const a of document.querySelectorAll('nav a')) a.ariaCurrent = a.hash === `#${page.section}` ? 'page' : null;
  Object.assign($('#filter'), {hidden: page.draw === overview, value: state().filter});
  // Tab goes on from the top of the new page, not from where the link to it was.
  const followedLink = $('main').contains(document.activeElement);
  $('main').replaceChildren();
  draw();
  if (followedLink) $('main').focus({preventScroll: true});
}

addEventListener('hashchange', open);
$('#filter').addEventListener('input', () => {
  const pages = [...address().options.keys()].filter(name => name.endsWith('.page')).map(name => [name, null]);
  setOptions({...Object.fromEntries(pages), filter: $('#filter').value});
  draw();
});
$('main').addEventListener('click', event => {
  const changes = event.target.closest('[data-set]')?.dataset.set;
  if (changes) {
    setOptions(JSON.parse(changes));
    draw();
  }
});
document.addEventListener('visibilitychange', () => {
  drawFrame();
  for (const feed of [pulse, cluster, groupList, doctor, detail]) feed?.poll();
});
setInterval(drawFrame, 1000);
open();
