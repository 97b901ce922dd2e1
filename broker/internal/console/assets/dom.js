// Elements are built here and nowhere else. A string always becomes a text node,
// so nothing that a client named can turn into markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === 'style') {
      for (const [property, setting] of Object.entries(value)) element.style.setProperty(property, setting);
    } else if (value != null) {
      element.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

// h('span.pill.good', {title: 'why'}, 'text'): the attributes may be left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(' ');
  const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
  return fill(element, attributes, rest);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

// A row, a card or a link stands for one thing, and is never rewritten into another.
const identity = node => `${node.nodeName} ${node.getAttribute?.('data-key') ?? node.getAttribute?.('href') ?? ''}`;

// patch changes only what differs, so that a refresh keeps selection, focus and tooltips.
export function patch(parent, wanted) {
  const focused = document.activeElement, region = focused?.closest('.scroll');
  patchChildren(parent, wanted);
  // Moving a row takes the focus from it. If the row has gone, its table gets the focus.
  if (focused !== document.activeElement) (focused?.isConnected ? focused : region)?.focus({preventScroll: true});
}

function patchChildren(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const nodes = wanted.map(next => {
    const old = spare.get(identity(next))?.shift();
    if (old?.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else if (old && !old.isEqualNode(next)) {
      patchAttributes(old, next);
      patchChildren(old, [...next.childNodes]);
    }
    return old ?? next;
  });
  for (const unused of spare.values()) unused.forEach(old => old.remove());
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function patchAttributes(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const {name, value} of next.attributes) {
    if (name === 'style') old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}
