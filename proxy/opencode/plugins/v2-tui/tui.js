import { showToasts } from "../toasts.js";

export default {
  id: "zdrgate-toasts",
  setup({ ui, options }) {
    showToasts(options, (toast) => ui.toast.show(toast)).catch(() => {});
  },
};
