// A window on a log of any size. Only the bytes in it are ever held.

import { request } from "./api.js";

export const WINDOW_BYTES = 128 * 2 ** 10;
const SEARCH_BYTES = 4 * 2 ** 20;
const NEWLINE = 10;
const byteForByte = new TextDecoder("latin1"); // one character for each byte, so an index is an offset

const literally = (text) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");

export class LogWindow {
  start = 0;
  size = 0; // of the whole log
  bytes = new Uint8Array();

  constructor(url) {
    this.url = url;
  }

  get end() {
    return this.start + this.bytes.length;
  }

  async #read(range) {
    const response = await request(this.url, { headers: { Range: `bytes=${range}` } });
    const [, start = 0, size] = response.headers.get("Content-Range").match(/(?:(\d+)-\d+|\*)\/(\d+)/);
    this.size = +size;
    return { start: +start, bytes: new Uint8Array(response.ok ? await response.arrayBuffer() : 0) };
  }

  async moveTo(offset) {
    const start = Math.max(0, Math.min(Math.round(offset), this.size - WINDOW_BYTES));
    Object.assign(this, await this.#read(`${start}-${start + WINDOW_BYTES - 1}`));
  }

  /** Move to the end, fetching only what is new if that is little. */
  async follow() {
    if (this.bytes.length && this.size - this.end < WINDOW_BYTES) {
      const { bytes } = await this.#read(`${this.end}-${this.end + WINDOW_BYTES - 1}`);
      if (this.end + bytes.length === this.size) {
        const joined = new Uint8Array(await new Blob([this.bytes, bytes]).arrayBuffer());
        this.bytes = joined.subarray(-WINDOW_BYTES);
        this.start = this.size - this.bytes.length;
        return;
      }
    }
    Object.assign(this, await this.#read(`-${WINDOW_BYTES}`));
  }

  /** The offset of the first match from `offset` on, or -1. */
  async find(text, offset) {
    const needle = byteForByte.decode(new TextEncoder().encode(text));
    for (; offset < this.size; offset += SEARCH_BYTES) {
      const { bytes } = await this.#read(`${offset}-${offset + SEARCH_BYTES + needle.length}`);
      const place = byteForByte.decode(bytes).search(literally(needle));
      if (place >= 0) return offset + place;
    }
    return -1;
  }

  /** Each line with its offsets, as a terminal would leave it: without colour codes, or what a return overwrote. */
  *lines() {
    const decoder = new TextDecoder();
    for (let from = 0; from < this.bytes.length;) {
      const to = this.bytes.indexOf(NEWLINE, from) + 1 || this.bytes.length;
      const text = decoder
        .decode(this.bytes.subarray(from, to))
        .replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "")
        .trimEnd();
      yield { from: this.start + from, to: this.start + to, text: text.slice(text.lastIndexOf("\r") + 1) };
      from = to;
    }
  }
}
