// Shows what zdrgate has to say (see launcher/notices.py), for as long as both are running.
const READING_MS = 2000; // each toast takes the place of the last

export async function showToasts({ url, token }, show) {
  for (;;) {
    const response = await fetch(`${url}/run/notices`, { headers: { "x-api-key": token } });
    for (const { message, variant } of await response.json()) {
      await show({ title: "zdrgate", message, variant, duration: 7000 });
      await new Promise((resolve) => setTimeout(resolve, READING_MS).unref());
    }
  }
}
