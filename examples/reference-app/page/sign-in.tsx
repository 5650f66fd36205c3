import { useEffect, useState } from "react";
import type { Shop } from "../shops.ts";

export function SignIn() {
  const [shops, setShops] = useState<Pick<Shop, "id" | "name" | "people">[]>([]);
  useEffect(() => {
    fetch("/sign-in").then(async (response) => setShops(await response.json()));
  }, []);

  return (
    <main className="sign-in">
      <h1>Support desk</h1>
      <p>Ask for a refund as a customer. Then approve it as staff of the same shop, which opens a second tab.</p>
      <form method="post" action="/sign-in">
        {shops.map((shop) => (
          <section key={shop.id} className="card">
            <h2>{shop.name}</h2>
            {shop.people.map(({ id, name, role }) => (
              <button
                key={id}
                type="submit"
                name="account"
                value={`${shop.id}/${id}`}
                formTarget={role === "staff" ? "_blank" : undefined}
              >
                {name} <small>{role}</small>
              </button>
            ))}
          </section>
        ))}
      </form>
    </main>
  );
}
