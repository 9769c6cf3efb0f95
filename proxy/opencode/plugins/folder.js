// Asks zdrgate whether its lock holds in a folder (see launcher/lock.py). Anything but a yes throws.
export async function checkFolder({ url, token }, folder) {
  const query = new URLSearchParams({ path: folder });
  const response = await fetch(`${url}/run/folder?${query}`, { headers: { "x-api-key": token } });
  const answer = await response.json();
  if (!answer.locked) throw new Error(answer.error.message);
}
