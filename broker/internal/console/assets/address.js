// The address's fragment is #section/name?options. The options hold the filter and each table's
// order and page, so that Back, a reload and a copied link all bring the same view.

export function address() {
  const [, section, encoded, query] = location.hash.match(/^#(\w+)(?:\/([^?]*))?(?:\?(.*))?$/s) ?? [];
  let name = encoded;
  try {
    name = encoded && decodeURIComponent(encoded);
  } catch {
    // A hand-typed % stands for itself.
  }
  return {section, name, options: new URLSearchParams(query)};
}

// setOptions adds no step to the history. An empty value removes its option.
export function setOptions(changes) {
  const {options} = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) options.set(name, value);
    else options.delete(name);
  }
  const page = location.hash.split('?')[0] || '#overview';
  history.replaceState(null, '', options.size ? `${page}?${options}` : page);
}
