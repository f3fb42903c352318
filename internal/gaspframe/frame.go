// Package gaspframe defines how a dying kernel's last message (its "last gasp") is sent without netconsole: the signed
// frames, the state that the eBPF probes share with the sender processes, and how the agent starts a sender. A sender
// links it, so it imports little.
package gaspframe

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
)

// A frame is the magic, its own length (2 bytes, big-endian), its kind, index and count (1 each), the node and the boot
// (each after its length, 1 byte), the text, and an HMAC-SHA256 of all that. No netconsole datagram has a zero byte.
const magic = "\x00EG1"

const (
	// PrefixBytes are enough to tell a frame's length.
	PrefixBytes = len(magic) + 2
	// MaxFrameBytes fits a datagram on any network that can carry IPv6.
	MaxFrameBytes = 1200
	// MaxLogFrames bounds the frames of one log. It keeps them within one send with UDP_SEGMENT.
	MaxLogFrames = 48
	// MaxMessageBytes bounds a panic's message.
	MaxMessageBytes = 512
	// KeyBytes is the length of a signing key.
	KeyBytes = 32

	fixedBytes = PrefixBytes + 3 + 2 + sha256.Size
)

// OopsMessage stands in for the panic line that a kernel would have written, had kdump not taken its oops.
const OopsMessage = "Fatal exception, taken by kdump"

// Kind says what a frame's text is.
type Kind byte

// The kinds.
const (
	Test  Kind = 1 // a token, to be confirmed to the agent
	Panic Kind = 2 // the panic's message
	Log   Kind = 3 // a piece of the records of /dev/kmsg; piece 0 is their end
)

// Frame is one datagram, or one message on a TCP connection.
type Frame struct {
	Kind         Kind
	Index, Count byte // of a log's pieces
	Node, BootID string
	Text         []byte
}

// Signer makes one boot's frames. It allocates nothing after its first.
type Signer struct {
	node, bootID string
	mac          hash.Hash
}

// NewSigner takes a node's name of at most 253 bytes, and a boot's ID of at most 128.
func NewSigner(node, bootID string, key []byte) *Signer {
	return &Signer{node, bootID, hmac.New(sha256.New, key)}
}

// Room is how much text fills a frame.
func (s *Signer) Room() int { return MaxFrameBytes - fixedBytes - len(s.node) - len(s.bootID) }

// Append adds a frame, whose text must fit the room.
func (s *Signer) Append(to []byte, kind Kind, index, count int, text []byte) []byte {
	start := len(to)
	to = append(to, magic...)
	to = binary.BigEndian.AppendUint16(to, uint16(fixedBytes+len(s.node)+len(s.bootID)+len(text)))
	to = append(to, byte(kind), byte(index), byte(count))
	to = append(to, byte(len(s.node)))
	to = append(to, s.node...)
	to = append(to, byte(len(s.bootID)))
	to = append(to, s.bootID...)
	to = append(to, text...)
	s.mac.Reset()
	s.mac.Write(to[start:])
	return s.mac.Sum(to)
}

// AppendLog adds the frames of a log's end, with its last piece first. All but the last frame are full.
func (s *Signer) AppendLog(to, log []byte) []byte {
	room := s.Room()
	count := min((len(log)+room-1)/room, MaxLogFrames)
	for index := range count {
		end := len(log) - index*room
		to = s.Append(to, Log, index, count, log[max(end-room, 0):end])
	}
	return to
}

// ErrMalformed is the error for all that is not a frame.
var ErrMalformed = errors.New("malformed frame")

// Is reports whether a packet is a frame, and not netconsole's text.
func Is(packet []byte) bool { return bytes.HasPrefix(packet, []byte(magic)) }

// Length returns the length of the frame that begins with the prefix.
func Length(prefix []byte) (int, error) {
	if !Is(prefix) || len(prefix) < PrefixBytes {
		return 0, ErrMalformed
	}
	length := int(binary.BigEndian.Uint16(prefix[len(magic):]))
	if length < fixedBytes || length > MaxFrameBytes {
		return 0, ErrMalformed
	}
	return length, nil
}

// Read takes the next frame from a stream, into a buffer of MaxFrameBytes.
func Read(stream io.Reader, buffer []byte) ([]byte, error) {
	if _, err := io.ReadFull(stream, buffer[:PrefixBytes]); err != nil {
		return nil, err
	}
	length, err := Length(buffer)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(stream, buffer[PrefixBytes:length]); err != nil {
		return nil, err
	}
	return buffer[:length], nil
}

// Parse reads a frame, and does not check its signature. The text is a part of the packet.
func Parse(packet []byte) (Frame, error) {
	if length, err := Length(packet); err != nil || length != len(packet) {
		return Frame{}, ErrMalformed
	}
	body := packet[PrefixBytes : len(packet)-sha256.Size]
	f := Frame{Kind: Kind(body[0]), Index: body[1], Count: body[2], Text: body[3:]}
	for _, name := range []*string{&f.Node, &f.BootID} {
		if len(f.Text) == 0 || f.Text[0] == 0 || int(f.Text[0]) >= len(f.Text) {
			return Frame{}, ErrMalformed
		}
		end := 1 + int(f.Text[0])
		*name = string(f.Text[1:end])
		f.Text = f.Text[end:]
	}
	unknownKind := f.Kind < Test || f.Kind > Log
	badPiece := f.Kind == Log && (f.Index >= f.Count || f.Count > MaxLogFrames)
	if unknownKind || badPiece {
		return Frame{}, ErrMalformed
	}
	return f, nil
}

// Verify reports whether a packet that Parse has accepted was signed with the key.
func Verify(packet, key []byte) bool {
	mac := hmac.New(sha256.New, key)
	signed := len(packet) - sha256.Size
	mac.Write(packet[:signed])
	return len(key) == KeyBytes && hmac.Equal(mac.Sum(nil), packet[signed:])
}
