import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { git, project, repository } from "../../../test/support/project.ts";
import { workspace } from "./workspace.ts";

test("the file tools write no hook and no included setting, wherever git keeps them", async () => {
  const { dir, read } = repository({ ".husky/pre-commit": "a", "src/a": "a" });
  git(dir, "config", "core.hooksPath", ".husky/_");
  git(dir, "config", "include.path", "../team.gitconfig");
  git(dir, "init", "--quiet", "--bare", "mirror");
  const { write_file, edit_file } = workspace({ folder: dir });
  for (const path of [".husky/_/pre-push", ".husky/pre-commit", "team.gitconfig", "mirror/hooks/update"])
    await expect(write_file.execute({ path, text: "b" })).rejects.toThrow(/is read-only/);
  await expect(edit_file.execute({ path: ".husky/pre-commit", old: "a", new: "b" })).rejects.toThrow(/is read-only/);
  await edit_file.execute({ path: "src/a", old: "a", new: "b" });
  expect([read(".husky/pre-commit"), read("src/a")]).toEqual(["a", "b"]);
});

test("nor do they make a repository, under the name .git or as a bare one", async () => {
  const { write_file } = workspace({ folder: project({ "x/objects/a": "", "x/refs/a": "" }).dir });
  for (const path of [".git/config", "sub/.git", "x/HEAD"])
    await expect(write_file.execute({ path, text: "b" })).rejects.toThrow(/is (private|read-only)/);
});

test("nor do they supply the missing script that a hook is a link to", async () => {
  const { dir } = repository({});
  symlinkSync("../../scripts/pre-commit", join(dir, ".git/hooks/pre-commit"));
  const { write_file } = workspace({ folder: dir });
  await expect(write_file.execute({ path: "scripts/pre-commit", text: "b" })).rejects.toThrow(/is read-only/);
});
