package gaspframe

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
)

// Sealer makes one sender's frames. After NewSealer it allocates nothing and makes no system call.
//
// GCM must never see a nonce twice under one key. A boot's key serves many senders, at once and one after another, and
// none knows what the others have sent. So each Sealer derives a key of its own from a random salt, and counts its frames.
type Sealer struct {
	node, bootID string
	salt         [saltBytes]byte
	aead         cipher.AEAD
	sealed       uint64
}

// NewSealer takes a node's name of at most 253 bytes, and a boot's ID of at most 128.
func NewSealer(node, bootID string, bootKey []byte) *Sealer {
	s := &Sealer{node: node, bootID: bootID}
	_, _ = rand.Read(s.salt[:]) // it never fails
	var err error
	s.aead, err = newAEAD(bootKey, s.salt[:])
	if err != nil {
		panic(err) // only with GODEBUG=fips140=only, and the agent sets a sender's environment
	}
	return s
}

func newAEAD(bootKey, salt []byte) (cipher.AEAD, error) {
	key, err := hkdf.Expand(sha256.New, bootKey, "sealer/"+string(salt), KeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(block)
}

// Room is how much text fills a frame.
func (s *Sealer) Room() int { return MaxFrameBytes - fixedBytes - len(s.node) - len(s.bootID) }

// Append adds a frame, whose text must fit the room.
func (s *Sealer) Append(to []byte, kind Kind, index, count int, text []byte) []byte {
	s.sealed++
	start := len(to)
	to = append(to, magic...)
	to = binary.BigEndian.AppendUint16(to, uint16(fixedBytes+len(s.node)+len(s.bootID)+len(text)))
	to = append(to, byte(kind), byte(index), byte(count))
	to = append(to, s.salt[:]...)
	to = binary.BigEndian.AppendUint32(to, 0) // the nonce is wider than the count
	to = binary.BigEndian.AppendUint64(to, s.sealed)
	to = append(to, byte(len(s.node)))
	to = append(to, s.node...)
	to = append(to, byte(len(s.bootID)))
	to = append(to, s.bootID...)
	header := to[start:]
	sealed := s.aead.Seal(to[len(to):], header[nonceAt:namesAt], text, header)
	return append(to, sealed...) // where there was room, it is in place already
}

// AppendLog adds the frames of a log's end, with its last piece first. All but the last frame are full.
func (s *Sealer) AppendLog(to, log []byte) []byte {
	room := s.Room()
	count := min((len(log)+room-1)/room, MaxLogFrames)
	for index := range count {
		end := len(log) - index*room
		to = s.Append(to, Log, index, count, log[max(end-room, 0):end])
	}
	return to
}

var errNoKey = errors.New("no key to open the frame with")

// Open returns a frame that was sealed with the boot's key and has not been changed since. The text is a copy.
func Open(packet, bootKey []byte) (Frame, error) {
	header, err := Parse(packet)
	if err != nil {
		return Frame{}, err
	}
	if len(bootKey) != KeyBytes {
		return Frame{}, errNoKey
	}
	aead, err := newAEAD(bootKey, packet[saltAt:nonceAt])
	if err != nil {
		return Frame{}, err
	}
	textAt := namesAt + 2 + len(header.Node) + len(header.BootID)
	text, err := aead.Open(nil, packet[nonceAt:namesAt], packet[textAt:], packet[:textAt])
	if err != nil {
		return Frame{}, err
	}
	return Frame{header, text}, nil
}
