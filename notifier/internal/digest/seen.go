package digest

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"slices"
	"time"
)

const (
	hashBytes = 8
	// maxSeenBytes bounds the JSON. It has room for 27,000 hashes, and a replay has at most 10,000 records by default.
	maxSeenBytes = 288 << 10
	// A generation lasts much longer than the 5 minutes by which a replay goes back before its cursor.
	generationAge = 30 * time.Minute
	// anyNamespace has the hashes that were stored without a namespace.
	anyNamespace = "*"
)

// seen remembers the latest notices of each namespace, to avoid counting one twice.
type seen struct {
	Namespaces map[string]hashes `json:"namespaces,omitempty"`
	Born       time.Time         `json:"born"`
	// These are only read. open moves them to anyNamespace.
	hashes

	bytes int
}

// hashes are those of notices' IDs, in two generations, each with the oldest first.
type hashes struct {
	Young []byte `json:"young,omitempty"`
	Old   []byte `json:"old,omitempty"`
}

func (h hashes) has(hash []byte) bool {
	return bytes.Contains(h.Young, hash) || bytes.Contains(h.Old, hash)
}

func (h hashes) len() int { return len(h.Young) + len(h.Old) }

// withoutOldest drops a tenth, and at least one.
func (h hashes) withoutOldest() hashes {
	drop := max(h.len()/hashBytes/10, 1) * hashBytes
	ofOld := min(drop, len(h.Old))
	ofYoung := min(drop-ofOld, len(h.Young))
	return hashes{Old: slices.Clone(h.Old[ofOld:]), Young: slices.Clone(h.Young[ofYoung:])}
}

// open readies what has been decoded.
func (s *seen) open() {
	stored := maps.Clone(s.Namespaces)
	s.Namespaces = map[string]hashes{}
	for namespace, h := range stored {
		s.set(namespace, h)
	}
	if s.len() > 0 {
		s.set(anyNamespace, s.hashes)
		s.hashes = hashes{}
	}
}

func (s *seen) set(namespace string, h hashes) {
	size := func(h hashes) int {
		if h.len() == 0 {
			return 0
		}
		return len(namespace) + len(`"":{"young":"====","old":"===="},`) + base64.StdEncoding.EncodedLen(h.len())
	}
	s.bytes += size(h) - size(s.Namespaces[namespace])
	s.Namespaces[namespace] = h
	if h.len() == 0 {
		delete(s.Namespaces, namespace)
	}
}

// add reports whether the ID is new. To make room, the namespace with the most forgets its oldest.
func (s *seen) add(namespace, id string) bool {
	sum := sha256.Sum256([]byte(id))
	hash := sum[:hashBytes]
	own := s.Namespaces[namespace]
	if own.has(hash) || s.Namespaces[anyNamespace].has(hash) {
		return false
	}
	own.Young = append(own.Young, hash...)
	s.set(namespace, own)
	for s.bytes > maxSeenBytes {
		largest := s.largest()
		s.set(largest, s.Namespaces[largest].withoutOldest())
	}
	return true
}

func (s *seen) largest() (largest string) {
	most := 0
	for namespace, h := range s.Namespaces {
		if h.len() > most {
			largest, most = namespace, h.len()
		}
	}
	return largest
}

// age is called only when the cursor moves, so that an outage forgets nothing.
func (s *seen) age(now time.Time) {
	if now.Sub(s.Born) < generationAge {
		return
	}
	s.Born = now
	for namespace, h := range s.Namespaces {
		s.set(namespace, hashes{Old: h.Young})
	}
}
