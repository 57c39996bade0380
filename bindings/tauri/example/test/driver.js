// Starts the example in a real window, and drives it through WebKit's WebDriver.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { fileURLToPath } from "node:url";

const PROGRAM = fileURLToPath(new URL("../../target/debug/uploader", import.meta.url));

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((closed) => server.close(closed));
  return port;
}

export async function openWindow(variables) {
  const port = await freePort();
  const env = { ...process.env, ...variables, TAURI_WEBVIEW_AUTOMATION: "true", WEBKIT_DISABLE_COMPOSITING_MODE: "1" };
  const driver = spawn("WebKitWebDriver", [`--port=${port}`], { env, stdio: "ignore" });
  const send = async (method, path, body) => {
    const answer = await fetch(`http://127.0.0.1:${port}${path}`, { method, body: body && JSON.stringify(body) });
    const { value } = await answer.json();
    if (!answer.ok) throw new Error(`${path}: ${value.error}: ${value.message}`);
    return value;
  };
  while (driver.exitCode === null && !(await send("GET", "/status").catch(() => false)));
  const capabilities = { alwaysMatch: { "webkitgtk:browserOptions": { binary: PROGRAM } } };
  const session = `/session/${(await send("POST", "/session", { capabilities })).sessionId}`;
  await send("POST", `${session}/timeouts`, { implicit: 20000 });
  const find = async (xpath) => {
    const found = await send("POST", `${session}/element`, { using: "xpath", value: xpath });
    return `${session}/element/${Object.values(found)[0]}`;
  };
  return {
    /** Waits until the page has such an element. */
    find,
    click: async (xpath) => send("POST", `${await find(xpath)}/click`, {}),
    type: async (xpath, text) => send("POST", `${await find(xpath)}/value`, { text }),
    run: (script) => send("POST", `${session}/execute/sync`, { script, args: [] }),
    async screenshot() {
      // WebKit answers with the next frame that it paints, so the page must keep painting.
      const script = `document.body.animate({ opacity: [1, 0.999] }, { duration: 100, iterations: Infinity });
        return new Promise((painted) => requestAnimationFrame(() => requestAnimationFrame(painted)))`;
      await send("POST", `${session}/execute/sync`, { script, args: [] });
      return Buffer.from(await send("GET", `${session}/screenshot`), "base64");
    },
    driverId: driver.pid,
    async end() {
      await send("DELETE", session).catch(() => {});
      driver.kill();
    },
  };
}
