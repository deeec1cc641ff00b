// A server with some of everything in it, and a browser's view of it.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { type BrowserContextOptions, chromium, type Page } from "playwright-core";

export const MARKUP = `<img src=x onerror="document.title='owned'"><b>bold</b>`;
const BUILT = process.env.BUILT ?? "";

/** Starts a program that says where its console is, and gives that and what else it says. */
export async function start(test: TestContext, program: string, words: string[]): Promise<[string, string[]]> {
  const child = spawn(`${BUILT}/${program}`, words, { env: { LISTEN: "127.0.0.1:0" } });
  test.after(() => void child.kill("SIGKILL"));
  const said: string[] = [];
  const lines = createInterface(program === "yizhan" ? child.stderr : child.stdout).on("line", (line) => said.push(line));
  await once(lines, "line");
  return [said[0].slice(said[0].indexOf("http://")), said];
}

export class Shop {
  private constructor(readonly url: string) {}

  static async empty(test: TestContext): Promise<Shop> {
    const data = mkdtempSync(`${tmpdir()}/yizhan-`);
    const [url] = await start(test, "yizhan", ["serve", "--listen", "127.0.0.1:0", "--data-dir", data]);
    test.after(() => rmSync(data, { recursive: true }));
    return new Shop(url);
  }

  /** The group `billing` has 30 dead letters, of which that of the order 123 holds its key. */
  static async busy(test: TestContext, odd = MARKUP): Promise<Shop> {
    const shop = await Shop.empty(test);
    const orders = Array.from({ length: 60 }, (_, place) => ({
      body: `{"order": ${100 + place}, "account": 9007199254740993, "note": ${JSON.stringify(odd)}}`,
      tag: place === 23 ? odd : "paid", keys: [String(100 + place)], order_key: place === 23 ? "account-7" : null, properties: { shop: "杭州" },
    }));
    await shop.call("topics/orders/messages", { messages: [...orders, { body_base64: "/wBBQg==", keys: ["raw"] }, { body: "close", keys: ["123-late"], delay_ms: 1_800_000 }] });
    shop.run("group set stock --topic orders");
    const { messages } = await shop.call("groups/billing/receive", { topic: "orders", max: 45 });
    const settlements = messages.map(({ receipt }: { receipt: string }, place: number) =>
      ({ receipt, outcome: place < 30 ? "dead" : "ack", reason: place < 20 ? "the ledger timed out" : `no such account: ${odd}` }));
    await shop.call("groups/billing/settle", { settlements });
    return shop;
  }

  run(line: string): string {
    return execFileSync(`${BUILT}/yizhan`, line.split(" "), { env: { YIZHAN_URL: this.url.replace("http", "yizhan") }, encoding: "utf8", stdio: "pipe" });
  }

  progress(group: string): Record<string, unknown> {
    return JSON.parse(this.run(`group show ${group} --json`)).subscriptions[0];
  }

  async call(path: string, body: object) {
    return (await fetch(`${this.url}v1/${path}`, { method: "POST", body: JSON.stringify(body) })).json();
  }
}

/** The test fails if a script does, if the page breaks its own policy, or if any markup has taken effect. */
export async function open(test: TestContext, url: string, options: BrowserContextOptions = {}): Promise<Page> {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
  const [page, faults] = [await browser.newPage({ locale: "en-GB", ...options }), [] as string[]];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
  page.on("request", (request) => request.url().endsWith("/x") && faults.push("markup was obeyed"));
  test.after(async () => {
    await browser.close();
    if (faults.length) throw new Error(faults.join("\n"));
  });
  await page.goto(url);
  return page;
}
