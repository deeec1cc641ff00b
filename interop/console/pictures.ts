// Takes a picture of every page in each of its looks, for a person to check.

import { test } from "node:test";
import type { BrowserContextOptions } from "playwright-core";
import { open, Shop } from "./shop";

const PAGES = ["", "topics", "topics/orders", "groups", "groups/billing", "dead", "dead/billing", "search/123", "transactions", "keys"];
const LOOKS: Record<string, BrowserContextOptions> = {
  empty: {},
  busy: {},
  narrow: { viewport: { width: 390, height: 700 } },
  dark: { colorScheme: "dark" },
  chinese: { locale: "zh-CN" },
};
const ROUNDS: Record<string, number> = { empty: 0, busy: 130, chinese: 130 };

for (const [look, options] of Object.entries(LOOKS)) {
  test(look, async (test) => {
    const shop = await (look === "empty" ? Shop.empty(test) : Shop.busy(test, "ACC-7"));
    const page = await open(test, shop.url, { viewport: { width: 1200, height: 600 }, ...options });
    // So that the charts have something to show.
    for (let round = 0; round < (ROUNDS[look] ?? 16); round++) {
      const messages = Array.from({ length: Math.round(130 + 90 * Math.sin(round / 9)) }, () => ({ body: "1 of sku-7" }));
      await shop.call("topics/picking/messages", { messages });
      const got = await shop.call("groups/warehouse/receive", { topic: "picking", max: 150 });
      await shop.call("groups/warehouse/settle", { settlements: got.messages.map(({ receipt }: { receipt: string }) => ({ receipt, outcome: "ack" })) });
      await page.waitForTimeout(200);
    }
    const save = async (name: string) => {
      await page.waitForTimeout(400);
      await page.screenshot({ path: `pictures/${look}-${name}.png`, fullPage: true });
    };
    for (const name of PAGES) {
      await page.evaluate((hash) => (location.hash = hash), `#/${name}`);
      await save(name.replace("/", "-") || "overview");
    }
    if (look === "empty") return;
    const { secret } = await shop.call("keys", { name: "ops" });
    await page.reload();
    await page.locator("[name=name]").fill("ops");
    await page.locator("[name=secret]").fill(secret);
    await save("sign-in");
    await page.keyboard.press("Enter");
    await save("keys");
  });
}
