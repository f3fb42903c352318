package nodedeath

import (
	"testing"

	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestEachBootsPanicWaitsItsTurn(t *testing.T) {
	c := NewPanics(PanicConfig{})
	add := func(boot string, proof api.Proof) {
		c.add(gasp{Panic: lastgasp.Panic{Node: "n", BootID: boot, Proof: proof}})
	}
	add("0", api.ProofNone)
	add("2", api.ProofUserdata)
	add("1", api.ProofUserdata) // as a new leader resumes it
	add("2", api.ProofSourcePort)
	add("3", api.ProofNone)
	if w := c.waiting["n"]; len(w) != 2 || w[0].BootID != "2" || w[0].Proof != api.ProofUserdata || w[1].BootID != "1" {
		t.Errorf("got %+v", w)
	}
}
