// Reads the server's stream of events for one chat. `EventSource` cannot be used, because it sends no header.

import { request, unreachable } from "../shell/api.js";

const SILENCE_SECONDS = 15; // the server sends something every 5

/** Resolves, once the first event has been handled, to a function that closes the stream. */
export async function openStream(query, { onEvent, onBreak }) {
  const closer = new AbortController();
  let timer;
  function restartTimer() {
    clearTimeout(timer);
    timer = setTimeout(() => closer.abort(), SILENCE_SECONDS * 1000);
  }
  restartTimer();
  const events = readEvents(await request(`chat/events?${new URLSearchParams(query)}`, { signal: closer.signal }));
  const first = await events.next();
  if (first.done) unreachable();
  onEvent(first.value, true);
  let isClosed = false;
  (async () => {
    for await (const event of events) {
      if (isClosed) return;
      restartTimer();
      onEvent(event, false);
    }
    if (!isClosed) onBreak();
  })();
  return () => {
    isClosed = true;
    closer.abort();
  };
}

/** Yields each event. It ends quietly however the connection does. */
async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) yield JSON.parse(event.slice("data: ".length));
  }
}
