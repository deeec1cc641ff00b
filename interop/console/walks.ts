// The console, as the person on call uses it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import type { Page } from "playwright-core";
import { MARKUP, open, Shop, start } from "./shop";

const see = (page: Page, text: string) => page.getByText(text).first().waitFor();
const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).first().click();
const confirm = (page: Page, name: string) => page.getByRole("dialog").last().getByRole("button", { name, exact: true }).click();

async function search(page: Page, text: string): Promise<void> {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

test("is anything stuck?", async (test) => {
  const shop = await Shop.busy(test);
  const page = await open(test, shop.url);
  await see(page, "Order keys held up by a dead letter");
  await page.getByRole("link", { name: "61 Messages waiting with no consumer stock" }).waitFor();
  await page.getByRole("link", { name: "30 Dead letters billing" }).click();
  await page.getByRole("row", { name: "20 the ledger timed out" }).first().waitFor();
  await page.getByRole("row", { name: `10 no such account: ${MARKUP}` }).first().waitFor();
  assert.equal(await page.locator("main img, main b").count(), 0);
});

test("where is order 123, and how do I send it again?", async (test) => {
  const shop = await Shop.busy(test);
  const page = await open(test, shop.url);
  await search(page, " 123 ");
  await see(page, "Attempt 1 failed on HTTP at 127.0.0.1");
  assert.match(await page.locator(".timeline").innerText(), /Stored[^]*Released[^]*no such account: <img[^]*billing · A dead letter/);
  assert.match(await page.locator(".body pre").innerText(), /^\{\n {2}"order": 123,\n {2}"account": 9007199254740993,\n {2}"note": "<img/);
  await page.getByRole("definition").getByText(MARKUP).waitFor();
  await press(page, "Hex");
  await see(page, "000000  7b 22 6f");
  assert.equal(await page.locator("main img, main b").count(), 0);

  await press(page, "Redrive");
  await see(page, "1 in all? No other group gets them.");
  await confirm(page, "Redrive");
  await see(page, "1 done, 0 not done.");
  assert.deepEqual([shop.progress("billing").dead, shop.progress("billing").held_keys, shop.progress("stock").backlog], [29, 0, 61]);
  await press(page, "Close");
  await search(page, "a/b?c#d%");
  await see(page, "No message has that id");
});

test("dead letters are redriven and dropped by their error, each with its result", async (test) => {
  const shop = await Shop.busy(test);
  const page = await open(test, `${shop.url}#/dead`);
  await page.getByRole("link", { name: "billing" }).click();
  await press(page, "Next");
  await page.getByRole("button", { name: "Previous" }).waitFor();
  await page.getByRole("link", { name: "the ledger timed out" }).click();
  await page.getByRole("button", { name: "Previous" }).waitFor({ state: "detached" });
  await press(page, "Redrive all that match");
  await see(page, "20 in all?");
  shop.run("dead drop --group billing --key 100 --yes");
  await confirm(page, "Redrive");
  await see(page, "19 done, 1 not done.");
  await see(page, "no longer, dead");
  await press(page, "Close");

  await page.getByRole("link", { name: "no such account" }).click();
  await page.getByRole("row", { name: /^\d{4}.* 129 / }).waitFor();
  await press(page, "Drop all that match");
  await confirm(page, "Drop");
  await see(page, "10 done, 0 not done.");
  assert.deepEqual([shop.progress("billing").dead, shop.progress("billing").backlog], [0, 16 + 19]);
});

test("each change says how many messages it touches, and waits for a yes", async (test) => {
  const shop = await Shop.busy(test);
  const page = await open(test, `${shop.url}#/groups/billing`);
  await press(page, "Pause");
  await see(page, "Its backlog of 16 will wait");
  await confirm(page, "Pause");
  await press(page, "Resume");
  await confirm(page, "Resume");
  await press(page, "Rewind");
  await page.getByLabel("Move to").selectOption("start");
  await confirm(page, "Rewind");
  await see(page, "billing will go through 61 messages of orders");
  await confirm(page, "Cancel");
  assert.equal(shop.progress("billing").backlog, 16);

  await page.getByRole("link", { name: "orders" }).click();
  await press(page, "(binary)");
  await see(page, "ff 00 41 42");
  await press(page, "Close");
  await press(page, "Withdraw");
  await confirm(page, "Withdraw");
  await see(page, "Nothing is scheduled.");
  await press(page, "Purge");
  await see(page, "61 stored and 0 scheduled");
  await confirm(page, "Purge");
  await see(page, "There are no messages here.");
});

test("a newcomer makes a topic, a group, a message and keys, and signs in", async (test) => {
  const shop = await Shop.empty(test);
  const page = await open(test, `${shop.url}#/groups`);
  await press(page, "Create group");
  await page.getByLabel("Name").fill("a b");
  await page.getByLabel("Subscribe to the topic").fill("orders");
  await page.getByLabel("Retry waits").fill("1s，2.5 m");
  await confirm(page, "Create group");
  await see(page, "contains ' '");
  await page.getByLabel("Name").fill("billing");
  await confirm(page, "Create group");
  await page.getByRole("link", { name: "billing" }).click();
  await see(page, "1s, 150s");

  await page.getByRole("link", { name: "Topics" }).click();
  await press(page, "Create topic");
  await page.getByLabel("Name").fill("ns%fi.gl");
  await confirm(page, "Create topic");
  await page.getByRole("link", { name: "ns%fi.gl" }).click();
  await press(page, "Send a message");
  await page.getByLabel("Body").fill(" two\nlines ");
  await confirm(page, "Send a message");
  await see(page, "no group subscribes to the topic");
  assert.equal(shop.run("topic peek ns%fi.gl"), " two\nlines \n");

  await page.getByRole("link", { name: "Access keys" }).click();
  await press(page, "Create key");
  await page.getByLabel("Name").fill("ops");
  await confirm(page, "Create key");
  const secret = await page.locator(".secret").innerText();
  await page.getByRole("cell", { name: "ops" }).waitFor({ state: "attached" });
  await press(page, "Close");
  await press(page, "Sign out");
  for (const attempt of ["wrong", secret]) {
    await page.getByLabel("Access key").fill("ops");
    await page.getByLabel("Secret").fill(attempt);
    await press(page, "Sign in");
    await see(page, attempt === secret ? "Send, Consume, Administer" : "its secret is wrong");
  }
});

test("a dead letter is redriven through a console that a program has mounted", async (test) => {
  const [url, said] = await start(test, "examples/mounted_console", []);
  const page = await open(test, url);
  await page.getByRole("link", { name: "1 Dead letters stock" }).click();
  await press(page, "Redrive");
  await confirm(page, "Redrive");
  await press(page, "Close");
  await page.getByRole("link", { name: "Overview" }).click();
  await see(page, "Nothing is stuck.");
  await search(page, "123");
  await see(page, "Acked by");
  assert.equal(said[1], "reserved 2 of sku-7");
  assert.match(await (await fetch(`${url}/metrics`)).text(), /yizhan_acked_messages_total\{topic="orders",group="stock"\} 1\n/);
});

test("it is in Chinese for a browser that is, and every text has its translation", async (test) => {
  await see(await open(test, (await Shop.empty(test)).url, { locale: "zh-CN" }), "需要关注");
  const script = readFileSync("console.js", "utf8");
  const texts = (pattern: RegExp) => [...new Set(Array.from(script.matchAll(pattern), (found) => found[1]))].sort();
  assert.deepEqual(texts(/^ {2}"(.*)": ".*",$/gm), texts(/\bt\("([^"]*)"/g));
});
