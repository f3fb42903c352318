package certs

import (
	"encoding/hex"
	"fmt"
	"testing"
)

// Nodes keep their keys through an upgrade of the aggregators. The first changes only with the format of its frames.
func TestKeysAreTheSameInEveryRelease(t *testing.T) {
	root, err := newRoot([]byte("the authority's key"))
	if err != nil {
		t.Fatal(err)
	}
	const want = "854f751a645e044fe79aff71887eea318175243db8db33302d2af47497f0dc62 BYASEFFJM77WVSILG4ETRVLJF63ISANG 56446 2da41e880535396062bf5083c05ea956257a3cdcde245377b4fdb174253e985f"
	keys := root.BootKeys("node", "boot")
	if got := fmt.Sprintf("%x %s %d %s", keys.GetSigningKey(), keys.GetSecret(), keys.GetSourcePort(), root.PeerToken()); got != want {
		t.Errorf("got %s", got)
	}
	const keyForFramesInClear = "ab3e3bf341552e7c28133bde0726b84037f54be986fdf6dc266a8db997ed9d5e"
	if hex.EncodeToString(keys.GetSigningKey()) == keyForFramesInClear {
		t.Error("an older agent would keep its key, and go on reporting a channel as proven that nobody can read")
	}
	other, _ := newRoot([]byte("another"))
	for _, secret := range []string{root.BootKeys("node", "boot2").GetSecret(), root.BootKeys("nodeb", "oot").GetSecret(), other.BootKeys("node", "boot").GetSecret()} {
		if secret == keys.GetSecret() {
			t.Error("two boots share their keys")
		}
	}
}
