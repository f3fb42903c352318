// Package fairmap is a bounded map in which one namespace cannot push out another's entries.
package fairmap

import (
	"iter"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Map holds a bounded number of entries. When it is full, the namespace that has the most loses the one that was set
// longest ago. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	limit, size int
	byNamespace map[string]*simplelru.LRU[K, V]
}

// Entry is one of a Map's.
type Entry[K comparable, V any] struct {
	Namespace string
	Key       K
	Value     V
}

// New returns an empty map. The limit must be positive.
func New[K comparable, V any](limit int) *Map[K, V] {
	return &Map[K, V]{limit: limit, byNamespace: map[string]*simplelru.LRU[K, V]{}}
}

// Get returns the zero value where there is no such entry.
func (m *Map[K, V]) Get(namespace string, key K) (value V, ok bool) {
	if entries := m.byNamespace[namespace]; entries != nil {
		return entries.Peek(key)
	}
	return value, false
}

// Set returns the entry that had to make room, or nil.
func (m *Map[K, V]) Set(namespace string, key K, value V) *Entry[K, V] {
	entries := m.byNamespace[namespace]
	if entries == nil {
		entries, _ = simplelru.NewLRU[K, V](m.limit+1, nil) // it fails only for a size below 1
		m.byNamespace[namespace] = entries
	}
	if !entries.Contains(key) {
		m.size++
	}
	entries.Add(key, value)
	if m.size <= m.limit {
		return nil
	}
	dropped := &Entry[K, V]{Namespace: namespace}
	for name, others := range m.byNamespace {
		if others.Len() > entries.Len() {
			dropped.Namespace = name
			entries = others
		}
	}
	dropped.Key, dropped.Value, _ = entries.GetOldest()
	m.Delete(dropped.Namespace, dropped.Key)
	return dropped
}

// Delete does nothing where there is no such entry.
func (m *Map[K, V]) Delete(namespace string, key K) {
	entries := m.byNamespace[namespace]
	if entries == nil || !entries.Remove(key) {
		return
	}
	m.size--
	if entries.Len() == 0 {
		delete(m.byNamespace, namespace)
	}
}

// All yields each namespace's entries in the order in which they were last set.
func (m *Map[K, V]) All() iter.Seq[Entry[K, V]] {
	return func(yield func(Entry[K, V]) bool) {
		for namespace, entries := range m.byNamespace {
			for _, key := range entries.Keys() {
				value, _ := entries.Peek(key)
				if !yield(Entry[K, V]{namespace, key, value}) {
					return
				}
			}
		}
	}
}
