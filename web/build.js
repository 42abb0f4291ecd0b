// Builds the dashboard into internal/app/dashboard/dist, which the binary embeds. With
// --check it leaves that directory alone, and fails if a build would change it.
//
// Either way it first derives the API's types from the OpenAPI document, for tsc.

import { build } from "esbuild";
import { existsSync, mkdirSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import openapiTS, { astToString } from "openapi-typescript";

const root = import.meta.dirname;
const dist = join(root, "../internal/app/dashboard/dist");

async function writeTypes() {
  const document = pathToFileURL(join(root, "../internal/app/admin/openapi.yaml"));
  const file = join(root, "src/api/schema.d.ts");
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, astToString(await openapiTS(document, { defaultNonNullable: false })));
}

/** The licence of each library that is bundled. */
function licences() {
  const { dependencies } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  return Object.entries(dependencies)
    .map(([name, version]) => {
      const text = readFileSync(join(root, "node_modules", name, "LICENSE"), "utf8");
      return `${name} ${version}\n\n${text.trim()}\n`;
    })
    .join("\n\n");
}

/** Every file of the build, by name. */
async function bundle() {
  const { outputFiles } = await build({
    absWorkingDir: root,
    entryPoints: { app: "src/main.tsx" },
    outdir: dist,
    write: false,
    bundle: true,
    minify: true,
    format: "esm",
    target: ["chrome123", "firefox124", "safari17.5"],
    banner: { js: "// Built from web/ by `make web`. For the libraries within, see licenses.txt." },
    legalComments: "none",
    loader: { ".woff2": "file" },
    assetNames: "[name]",
  });
  const copied = readdirSync(join(root, "static"));
  return new Map([
    ...outputFiles.map((file) => [basename(file.path), Buffer.from(file.contents)]),
    ...copied.map((name) => [name, readFileSync(join(root, "static", name))]),
    ["licenses.txt", Buffer.from(licences())],
  ]);
}

function check(files) {
  const names = new Set([...files.keys(), ...readdirSync(dist)]);
  const stale = [...names].filter((name) => {
    const path = join(dist, name);
    return !existsSync(path) || !files.get(name)?.equals(readFileSync(path));
  });
  if (stale.length > 0) {
    console.error(`internal/app/dashboard/dist is stale (${stale.join(", ")}); run "make web" and commit it`);
    process.exitCode = 1;
  }
}

function write(files) {
  rmSync(dist, { recursive: true, force: true });
  mkdirSync(dist);
  for (const [name, contents] of files) writeFileSync(join(dist, name), contents);
}

await writeTypes();
(process.argv.includes("--check") ? check : write)(await bundle());
