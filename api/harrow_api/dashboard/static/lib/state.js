// What every page may need. main.js fills it in.

export const app = {
  user: null, // {name, role}
  summary: null, // the farm's load, and the server's clock
  draw() {}, // show the data at hand again
  async refresh() {}, // load it anew
};

export const isAdmin = () => app.user.role === "admin";
export const wrangles = () => isAdmin() || app.user.role === "wrangler";
export const mayChange = (job) => wrangles() || job.owner === app.user.name;
export const now = () => app.summary.time;
