// Makes the throwaway wallets in this folder. They guard nothing: never fund or register them.
// npm install --no-save @polkadot/keyring@14 && node make.mjs
import { writeFileSync } from "node:fs";
import { Keyring } from "@polkadot/keyring";
import { u8aToHex } from "@polkadot/util";
import { cryptoWaitReady, mnemonicGenerate } from "@polkadot/util-crypto";

const save = (name, value) => writeFileSync(name, JSON.stringify(value, null, 2) + "\n");

await cryptoWaitReady();
const facts = { phrase: mnemonicGenerate(12), password: "throwaway pässword", message: "hello" };
for (const type of ["ed25519", "sr25519"]) {
  const pair = new Keyring({ type }).addFromUri(facts.phrase, { name: "throwaway" });
  facts[type] = { publicKey: u8aToHex(pair.publicKey), signature: u8aToHex(pair.sign(facts.message)) };
  save(`${type}.json`, pair.toJson(facts.password));
  save(`${type}-unencrypted.json`, pair.toJson());
}
save("facts.json", facts);
