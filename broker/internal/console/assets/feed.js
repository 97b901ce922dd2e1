// A feed polls one path, and knows whether its last answer still counts as current.

const pollMillis = 2000;

export class Feed {
  // data is the last answer, and at the time when it came. error is the last failure since then.
  data = null;
  at = 0;
  error = null;
  #closed = new AbortController();
  #timer;
  #asking = false;

  // patience is how long an answer may take. changed is called after each answer or failure.
  constructor(path, patience, changed, read = response => response.json()) {
    Object.assign(this, {path, patience, changed, read});
    this.poll();
  }

  // A browser that slept has had no failure, so age alone makes a feed stale too.
  get stale() {
    return !!this.data && (!!this.error || Date.now() - this.at > this.patience + pollMillis);
  }

  async poll() {
    if (this.#asking) return;
    clearTimeout(this.#timer);
    const began = Date.now();
    if (!document.hidden || !this.data) {
      this.#asking = true;
      const outcome = await this.#ask().then(data => ({data, at: Date.now(), error: null}), error => ({error}));
      this.#asking = false;
      if (this.#closed.signal.aborted) return;
      Object.assign(this, outcome);
      if (this.error?.final) this.data = null;
      queueMicrotask(() => this.changed(this));
    }
    this.#timer = setTimeout(() => this.poll(), pollMillis - (Date.now() - began));
  }

  close() {
    clearTimeout(this.#timer);
    this.#closed.abort();
  }

  async #ask() {
    const signal = AbortSignal.any([this.#closed.signal, AbortSignal.timeout(this.patience)]);
    // From the origin, since fetch refuses an address that has a password in it.
    const response = await fetch(new URL(this.path, location.origin + location.pathname), {signal}).catch(error => {
      throw new Error(error.name === 'TimeoutError' ? `no answer within ${this.patience / 1000} s` : 'no connection');
    });
    if (response.ok) return this.read(response);
    // A final error is an answer: there is no such thing, or it is not for this reader.
    throw Object.assign(new Error((await response.text()).trim()), {final: [400, 403, 404].includes(response.status)});
  }
}
