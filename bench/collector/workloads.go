// The twin of workloads.cpp, which describes the arguments and each workload. Nothing is freed here,
// so SKIP_PERCENT is always 100.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"time"
	"unsafe"
)

type random uint64

func (r *random) next() uint64 {
	*r += 0x9e3779b97f4a7c15
	bits := uint64(*r)
	bits = (bits ^ bits>>30) * 0xbf58476d1ce4e5b9
	bits = (bits ^ bits>>27) * 0x94d049bb133111eb
	return bits ^ bits>>31
}

func (r *random) below(limit uint64) uint64 { return (r.next() >> 32) * limit >> 32 }

type settings struct {
	live, allocated uint64
	random          random
}

func sizeOf[T any]() uint64 { return uint64(unsafe.Sizeof(*new(T))) }

type tree struct {
	left, right *tree
	size, _     uint64
}

func growTree(size uint64) *tree {
	if size == 0 {
		return nil
	}
	return &tree{left: growTree(size / 2), right: growTree(size - 1 - size/2), size: size}
}

func (t *tree) sum() uint64 {
	if t == nil {
		return 0
	}
	return t.size + t.left.sum() + t.right.sum()
}

func trees(s *settings) (checksum uint64) {
	start := time.Now()
	kept := growTree(s.live / sizeOf[tree]())
	for turn, bytes := 0, uint64(0); bytes < s.allocated; turn++ {
		size := uint64(32)<<(turn%7*2) - 1
		for range 131071 / size {
			checksum += growTree(size).sum()
			bytes += size * sizeOf[tree]()
		}
	}
	fmt.Println("seconds", time.Since(start).Seconds())
	return checksum + kept.sum()
}

func timeFullCollection() {
	runtime.GC()
	start := time.Now()
	runtime.GC()
	fmt.Println("collection_ms", time.Since(start).Seconds()*1e3)
}

type node struct {
	next  *node
	value uint64
	edges [3]*node
	_     [3]uint64
}

func (n *node) sum() (checksum uint64) {
	for ; n != nil; n = n.next {
		checksum = checksum*31 + n.value
	}
	return checksum
}

func growList(s *settings) (head *node) {
	for i := range s.live / sizeOf[node]() {
		head = &node{next: head, value: i}
	}
	return head
}

func list(s *settings) uint64 {
	head := growList(s)
	timeFullCollection()
	return head.sum()
}

func grow(s *settings) uint64 {
	start := time.Now()
	head := growList(s)
	fmt.Println("seconds", time.Since(start).Seconds())
	return head.sum()
}

func graph(s *settings) uint64 {
	count := s.live / sizeOf[node]()
	nodes := make([]*node, count)
	for i := range count {
		nodes[i] = &node{value: i}
		other := s.random.below(i + 1)
		nodes[i], nodes[other] = nodes[other], nodes[i]
	}
	for i := range count {
		if i+1 < count {
			nodes[i].next = nodes[i+1]
		}
		for edge := range nodes[i].edges {
			nodes[i].edges[edge] = nodes[s.random.below(count)]
		}
	}
	head := nodes[0]
	timeFullCollection()
	return head.sum()
}

func data(s *settings) (checksum uint64) {
	type chunk [512]uint64
	chunks := make([]*chunk, s.live/sizeOf[chunk]())
	for i := range chunks {
		chunks[i] = new(chunk)
		for word := range chunks[i] {
			chunks[i][word] = s.random.next()
		}
	}
	timeFullCollection()
	for _, each := range chunks {
		checksum += each[0]
	}
	return checksum
}

type value struct {
	owner   *entry
	version uint64
	_       [22]uint64
}

type entry struct {
	next    *entry
	key     uint64
	value   *value
	related [5]*entry
}

var temporaryBytes = [...]int{32, 48, 64, 96, 128, 192, 192, 256}

const requestBytes = 1008 + 192

// Global, so that the temporaries escape to the heap.
var temporaries [len(temporaryBytes)][]*entry

type table []*entry

func (t table) bucket(key uint64) **entry {
	hash := random(key)
	return &t[hash.below(uint64(len(t)))]
}

func (t table) find(key uint64) *entry {
	found := *t.bucket(key)
	for found.key != key {
		found = found.next
	}
	return found
}

func newTable(s *settings) table {
	t := make(table, s.live/(sizeOf[entry]()+sizeOf[value]()))
	for key := range uint64(len(t)) {
		added := &entry{next: *t.bucket(key), key: key}
		*t.bucket(key) = added
		added.value = &value{owner: added, version: key}
		for i := range added.related {
			added.related[i] = t.find(s.random.below(key + 1))
		}
	}
	return t
}

func (t table) serve(s *settings, request uint64) uint64 {
	found := t.find(s.random.below(uint64(len(t))))
	for i, bytes := range temporaryBytes {
		temporary := make([]*entry, bytes/8)
		temporary[0], temporary[len(temporary)-1] = found, found
		temporaries[i] = temporary
	}
	answer := found.value.version + found.related[request%5].key
	found.value = &value{owner: found, version: request}
	return answer
}

const stretch = 25 * time.Millisecond

func residentMiB() float64 {
	var size, pages float64
	text, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(text), &size, &pages); err != nil {
		panic(err)
	}
	return pages * float64(os.Getpagesize()) / (1 << 20)
}

func requests(s *settings) (checksum uint64) {
	t := newTable(s)
	count := s.allocated/requestBytes + 1
	var worst, slowest, now time.Duration
	moments := make([][3]float64, 0, 4096)
	start := time.Now()
	for request := range count {
		checksum += t.serve(s, request)
		before := now
		now = time.Since(start)
		slowest = max(slowest, now-before)
		if now >= stretch*time.Duration(len(moments)+1) && len(moments) < cap(moments) {
			moments = append(moments, [3]float64{now.Seconds(), residentMiB(), slowest.Seconds() * 1e3})
			worst, slowest = max(worst, slowest), 0
			now = time.Since(start)
		}
	}
	for _, moment := range moments {
		fmt.Printf("moment %.3f %.1f %.4f\n", moment[0], moment[1], moment[2])
	}
	fmt.Println("million_requests_per_second", float64(count)/now.Seconds()/1e6)
	fmt.Println("worst_request_ms", max(worst, slowest).Seconds()*1e3)
	return checksum
}

func mostlyIdle(kept **node) {
	runtime.LockOSThread()
	for {
		time.Sleep(100 * time.Millisecond)
		*kept = new(node)
	}
}

// Go keeps only a histogram of stops. The lower edge of its last bucket errs in Go's favour.
func reportTotals() {
	samples := []metrics.Sample{
		{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/sched/pauses/total/gc:seconds"}}
	metrics.Read(samples)
	stops, longest := samples[1].Value.Float64Histogram(), 0.0
	for bucket, count := range stops.Counts {
		if count > 0 {
			longest = stops.Buckets[bucket]
		}
	}
	if cycles := samples[0].Value.Uint64(); cycles > 0 {
		fmt.Println("cycles", cycles)
		fmt.Println("longest_stop_ms", longest*1e3)
	}
}

func number(index int) uint64 {
	parsed, err := strconv.ParseUint(os.Args[index], 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return parsed
}

func main() {
	workloads := map[string]func(*settings) uint64{"trees": trees, "graph": graph, "list": list,
		"data": data, "grow": grow, "requests": requests}
	if len(os.Args) != 7 || workloads[os.Args[1]] == nil || number(4) != 100 {
		log.Fatalf("usage: %s WORKLOAD LIVE_BYTES ALLOCATED_BYTES 100 THREADS SEED", os.Args[0])
	}
	for threads := uint64(1); threads < number(5); threads++ {
		go mostlyIdle(new(*node))
	}
	s := settings{live: number(2), allocated: number(3), random: random(number(6))}
	fmt.Println("checksum", workloads[os.Args[1]](&s))
	reportTotals()
}
