package certs

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"

	"epitaph.dev/epitaph/internal/gaspframe"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Root is the secret that all aggregators share, and from which each derives the same keys. A change to a derivation
// makes every node's key useless until its agent has connected again.
type Root []byte

func newRoot(authorityKey []byte) (Root, error) {
	return hkdf.Extract(sha256.New, authorityKey, []byte("epitaph.dev keys"))
}

func (r Root) derive(purpose string, size int) []byte {
	key, err := hkdf.Expand(sha256.New, r, purpose, size)
	if err != nil {
		panic(err) // only for a size of kilobytes
	}
	return key
}

// BootKeys derives those of one boot. Neither name can hold a slash.
func (r Root) BootKeys(node, bootID string) *epitaphv1.BootKeys {
	const (
		unusedBytes, secretBytes = 32, 20
		// Below this are the privileged ports, and netconsole's default.
		lowestPort = 6700
	)
	// netconsole's values keep their place in the output, since an armed kernel goes on sending them without its agent.
	netconsole := r.derive("boot/"+node+"/"+bootID, unusedBytes+secretBytes+8)[unusedBytes:]
	secret := netconsole[:secretBytes]
	port := func(at int) uint32 { return lowestPort + binary.BigEndian.Uint32(netconsole[at:])%(1<<16-lowestPort) }
	// Each format of frames has its own key. An agent tests its channel again when its key changes, so it learns at once
	// that an aggregator of another release cannot read it.
	key := r.derive(gaspframe.Format+"/"+node+"/"+bootID, gaspframe.KeyBytes)
	return &epitaphv1.BootKeys{
		SigningKey:   key,
		Secret:       base32.StdEncoding.EncodeToString(secret),
		SourcePort:   port(secretBytes),
		UserdataPort: port(secretBytes + 4),
	}
}

// PeerToken is what one aggregator shows another.
func (r Root) PeerToken() string { return hex.EncodeToString(r.derive("peer", 32)) }

// WebhookToken is what the API server shows an aggregator, in the path of each admission review.
func (r Root) WebhookToken() string { return hex.EncodeToString(r.derive("webhook", 16)) }
