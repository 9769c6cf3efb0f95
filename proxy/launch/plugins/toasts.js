// Shows what zdrgate has to say (see ../notices.py), for as long as both are running.
export async function showToasts({ url, token }, show) {
  for (;;) {
    const response = await fetch(`${url}/run/notices`, { headers: { "x-api-key": token } });
    for (const { message, variant } of await response.json()) {
      await show({ title: "zdrgate", message, variant, duration: 7000 });
    }
  }
}
