// Bundles the console into the server's source, where Cargo embeds it.
//   node build.ts               writes the assets
//   node build.ts --check       fails if the assets differ from a fresh build
//   node build.ts --serve URL   serves a fresh build on each reload, and forwards the API to the server at URL

import { readFile, writeFile } from "node:fs/promises";
import { createServer, request as forwardRequest } from "node:http";
import { basename, join } from "node:path";
import { build } from "esbuild";

const ASSET_DIRECTORY = join(import.meta.dirname, "../server/src/assets");
const BUNDLED_PACKAGES = ["preact", "uplot"];
const CONTENT_TYPES = new Map([
  ["index.html", "text/html"],
  ["app.js", "text/javascript"],
  ["app.css", "text/css"],
]);

const readSource = (path: string) => readFile(join(import.meta.dirname, path), "utf8");

/** Returns the content of each asset by its file name. */
async function buildAssets(): Promise<Map<string, string>> {
  const licences = BUNDLED_PACKAGES.map(
    async (name) => `${name}\n\n${await readSource(`node_modules/${name}/LICENSE`)}`,
  );
  const { outputFiles } = await build({
    absWorkingDir: import.meta.dirname,
    entryPoints: [
      { in: "src/main.tsx", out: "app" },
      { in: "src/style.css", out: "app" },
    ],
    outdir: ASSET_DIRECTORY,
    banner: {
      js: `/*! Built from analytics/console. It includes:\n\n${(await Promise.all(licences)).join("\n\n")}\n*/`,
    },
    bundle: true,
    minify: true,
    lineLimit: 200,
    format: "esm",
    write: false,
  });
  const bundles = outputFiles.map((file) => [basename(file.path), file.text] as const);
  return new Map([...bundles, ["index.html", await readSource("src/index.html")]]);
}

function serveAssets(serverUrl: string) {
  const server = createServer(async (request, response) => {
    const name = new URL(request.url!, serverUrl).pathname.slice(1) || "index.html";
    const contentType = CONTENT_TYPES.get(name);
    if (contentType) {
      const content = await buildAssets().then((assets) => assets.get(name), String);
      response.writeHead(200, { "content-type": `${contentType}; charset=utf-8` }).end(content);
      return;
    }
    const options = { path: request.url, method: request.method, headers: request.headers };
    const forwarded = forwardRequest(serverUrl, options, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode!, reply.headers)),
    );
    request.pipe(forwarded.on("error", () => response.destroy()));
  });
  server.listen(0, "127.0.0.1", () => console.log(server.address()));
}

const [mode, serverUrl = "http://127.0.0.1:8470"] = process.argv.slice(2);
if (mode === "--serve") {
  serveAssets(serverUrl);
} else {
  for (const [name, content] of await buildAssets()) {
    const path = join(ASSET_DIRECTORY, name);
    // An unchanged file keeps its modification time, so Cargo does not rebuild.
    if (content === (await readFile(path, "utf8").catch(() => null))) continue;
    if (mode === "--check") {
      console.error(`${path} is out of date: run \`npm run build\` in analytics/console`);
      process.exitCode = 1;
    } else {
      await writeFile(path, content);
    }
  }
}
