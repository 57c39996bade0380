// A server for the example to upload to. It is slow on purpose, and keeps nothing.

import { createServer } from "node:http";

createServer((request, response) => {
  request.resume().on("end", () => setTimeout(() => response.end(), 200));
}).listen(8734, "127.0.0.1", () => console.log("listening on http://127.0.0.1:8734"));
