// Who is doing what: the rows of klamm clients.
import {h} from './dom.js';
import {bytes, card, clock, named, short, topicLinks, whole} from './parts.js';
import {numberColumn, table} from './table.js';

const principal = c => c.other && !c.address ? '(everyone else)' : c.principal || '(not logged in)';

export const missingClients = listing => listing.missing.map(m => `The clients of broker ${m.broker} are unknown: ${m.reason}.`);

export function clients({detail, filter}) {
  const partial = detail.missing.length > 0;
  const column = (title, value, format) => numberColumn(title, value, n => (partial ? '≥ ' : '') + format(n));
  const rate = (title, field, format) => column(title, c => c.per_second[field], format);
  const columns = [
    {
      title: 'Client', sort: c => c.client_id,
      cell: c => [h('b', named(c.other ? '(other ids)' : c.client_id)), !!c.software && h('small', named(c.software)),
        !!c.last_error && h('small.text', `${c.last_error} at ${clock(c.last_error_at)}`)],
    },
    {title: 'Principal', cell: c => [named(principal(c)), h('small', named(c.address || '–'))], sort: c => `${principal(c)} ${c.address}`},
    column('Conns', c => c.connections, whole),
    rate('In/s', 'bytes_in', bytes),
    rate('Out/s', 'bytes_out', bytes),
    rate('Req/s', 'requests', short),
    rate('Err/s', 'errors', short),
    rate('Throttled', 'throttled_seconds', short),
    {title: 'Topics', cell: c => c.topics.length > 0 && topicLinks(c.topics.map(t => t.topic))},
    {title: 'Rank', number: true, worst: false, cell: c => c.rank, sort: c => c.rank},
  ];
  const words = c => [principal(c), c.client_id, c.address, c.software, c.last_error, ...c.topics.map(t => t.topic), c.per_second.throttled_seconds > 0 ? 'throttled' : ''].join(' ');
  // The broker sends the greatest load first.
  const ranked = detail.clients.map((c, i) => ({...c, rank: i + 1}));
  return [card('Clients', `over the last 10 to 20 s, on ${partial ? `only ${detail.brokers.length} of ${detail.brokers.length + detail.missing.length}` : 'all'} brokers`,
    table('clients', columns, ranked, {
      key: c => JSON.stringify([c.principal, c.address, c.client_id, c.other]), order: 'Rank', filter, words, none: partial ? 'No client is known.' : 'No clients.',
    }))];
}
