// Bundles the console into the server's package data. With --check, only compares.
import { build } from "esbuild";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";

const target = "../controller/server/web/static";

const { outputFiles } = await build({
  entryPoints: ["src/main.tsx", "src/icon.svg"],
  loader: { ".svg": "copy" },
  bundle: true,
  splitting: true,
  format: "esm",
  target: "es2024",
  minify: true,
  // Short lines keep the repository's history small.
  lineLimit: 500,
  chunkNames: "[name]",
  legalComments: "none",
  banner: { js: "/* The bundled libraries' licences are in LICENSES.txt. */" },
  outdir: target,
  write: false,
});
const files = new Map(outputFiles.map((file) => [basename(file.path), file.text]));
files.set("LICENSES.txt", licences());

if (process.argv.includes("--check")) {
  const committed = new Map(
    readdirSync(target).map((name) => [name, readFileSync(join(target, name), "utf8")]),
  );
  const names = new Set([...files.keys(), ...committed.keys()]);
  const stale = [...names].filter((name) => files.get(name) !== committed.get(name));
  if (stale.length) {
    console.error(`Not built from this source: ${stale.join(", ")}. Run 'make console'.`);
    process.exit(1);
  }
} else {
  rmSync(target, { recursive: true, force: true });
  mkdirSync(target);
  for (const [name, text] of files) writeFileSync(join(target, name), text);
}

function licences() {
  const { packages } = JSON.parse(readFileSync("package-lock.json", "utf8"));
  return Object.entries(packages)
    .filter(([folder, { dev }]) => folder && !dev)
    .map(([folder, { version }]) => {
      const file = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
      const name = folder.split("node_modules/").at(-1);
      return `${name} ${version}\n\n${readFileSync(join(folder, file), "utf8").trim()}\n`;
    })
    .join(`\n${"-".repeat(80)}\n\n`);
}
