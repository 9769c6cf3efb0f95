// OpenCode 1 calls this once for each folder that it opens.
import { checkFolder } from "./folder.js";
import { showToasts } from "./toasts.js";

const TUI_READY_MS = 2500; // a toast that comes sooner is lost

export default async ({ directory, client }, options) => {
  const show = (body) => client.tui.showToast({ body });
  setTimeout(() => showToasts(options, show).catch(() => {}), TUI_READY_MS).unref();
  return { "chat.params": () => checkFolder(options, directory) };
};
