// The twin of workloads.cpp, which describes the arguments and each workload. Nothing is freed here,
// so SKIP_PERCENT is always 100. Objects are as many as there, and with their headers about as large.

public final class Workloads {
  static long live;
  static long allocated;
  static long state;

  static long mix(long bits) {
    bits = (bits ^ bits >>> 30) * 0xbf58476d1ce4e5b9L;
    bits = (bits ^ bits >>> 27) * 0x94d049bb133111ebL;
    return bits ^ bits >>> 31;
  }

  static long next() { return mix(state += 0x9e3779b97f4a7c15L); }

  static int scaled(long bits, long limit) { return (int) ((bits >>> 32) * limit >>> 32); }

  static int below(long limit) { return scaled(next(), limit); }

  static void report(String name, double value) { System.out.println(name + " " + value); }

  static double secondsSince(long start) { return (System.nanoTime() - start) / 1e9; }

  record Tree(Tree left, Tree right, long size) {}

  static Tree growTree(long size) {
    return size == 0 ? null : new Tree(growTree(size / 2), growTree(size - 1 - size / 2), size);
  }

  static long sumOf(Tree tree) {
    return tree == null ? 0 : tree.size + sumOf(tree.left) + sumOf(tree.right);
  }

  static long trees() {
    long start = System.nanoTime();
    Tree kept = growTree(live / 32);
    long checksum = 0;
    for (long turn = 0, bytes = 0; bytes < allocated; ++turn) {
      long size = (32L << turn % 7 * 2) - 1;
      for (long copy = 0; copy < 131071 / size; ++copy, bytes += size * 32) {
        checksum += sumOf(growTree(size));
      }
    }
    report("seconds", secondsSince(start));
    return checksum + sumOf(kept);
  }

  static void timeFullCollection() {
    System.gc();
    long start = System.nanoTime();
    System.gc();
    report("collection_ms", secondsSince(start) * 1e3);
  }

  static final class Node {
    Node next, first, second, third;
    long value, unused;

    Node(Node next, long value) {
      this.next = next;
      this.value = value;
    }
  }

  static long sumOf(Node node) {
    long checksum = 0;
    for (; node != null; node = node.next) checksum = checksum * 31 + node.value;
    return checksum;
  }

  static Node growList() {
    Node head = null;
    for (long i = 0; i < live / 64; ++i) head = new Node(head, i);
    return head;
  }

  static long collectedSumOf(Node head) {
    timeFullCollection();
    return sumOf(head);
  }

  static long grow() {
    long start = System.nanoTime();
    Node head = growList();
    report("seconds", secondsSince(start));
    return sumOf(head);
  }

  static Node growGraph() {
    Node[] nodes = new Node[(int) (live / 64)];
    for (int i = 0; i < nodes.length; ++i) {
      int other = below(i + 1);
      nodes[i] = nodes[other];
      nodes[other] = new Node(null, i);
    }
    for (int i = 0; i < nodes.length; ++i) {
      if (i + 1 < nodes.length) nodes[i].next = nodes[i + 1];
      nodes[i].first = nodes[below(nodes.length)];
      nodes[i].second = nodes[below(nodes.length)];
      nodes[i].third = nodes[below(nodes.length)];
    }
    return nodes[0];
  }

  static long data() {
    long[][] chunks = new long[(int) (live / 4096)][512];
    for (long[] chunk : chunks) {
      for (int i = 0; i < chunk.length; ++i) chunk[i] = next();
    }
    timeFullCollection();
    long checksum = 0;
    for (long[] chunk : chunks) checksum += chunk[0];
    return checksum;
  }

  static final class Value {
    Entry owner;
    long version, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t;

    Value(Entry owner, long version) {
      this.owner = owner;
      this.version = version;
    }
  }

  static final class Entry {
    Entry next, first, second, third, fourth, fifth;
    Value value;
    long key;

    Entry related(long index) {
      return switch ((int) index) {
        case 0 -> first;
        case 1 -> second;
        case 2 -> third;
        case 3 -> fourth;
        default -> fifth;
      };
    }
  }

  static final int[] TEMPORARY_BYTES = {32, 48, 64, 96, 128, 192, 192, 256};
  static final Entry[][] temporaries = new Entry[TEMPORARY_BYTES.length][];
  static Entry[] buckets;

  static int bucketOf(long key) { return scaled(mix(key + 0x9e3779b97f4a7c15L), buckets.length); }

  static Entry find(long key) {
    Entry entry = buckets[bucketOf(key)];
    while (entry.key != key) entry = entry.next;
    return entry;
  }

  static long serve(long request) {
    Entry entry = find(below(buckets.length));
    for (int i = 0; i < temporaries.length; ++i) {
      Entry[] temporary = temporaries[i] = new Entry[TEMPORARY_BYTES[i] / 8 - 2];
      temporary[0] = temporary[temporary.length - 1] = entry;
    }
    long answer = entry.value.version + entry.related(request % 5).key;
    entry.value = new Value(entry, request);
    return answer;
  }

  static long requests() {
    buckets = new Entry[(int) (live / 256)];
    for (int key = 0; key < buckets.length; ++key) {
      Entry entry = new Entry();
      entry.key = key;
      entry.next = buckets[bucketOf(key)];
      buckets[bucketOf(key)] = entry;
      entry.value = new Value(entry, key);
      entry.first = find(below(key + 1));
      entry.second = find(below(key + 1));
      entry.third = find(below(key + 1));
      entry.fourth = find(below(key + 1));
      entry.fifth = find(below(key + 1));
    }
    long count = allocated / 1200 + 1;
    long checksum = 0;
    long worst = 0;
    long start = System.nanoTime();
    long before = start;
    for (long request = 0; request < count; ++request) {
      checksum += serve(request);
      long now = System.nanoTime();
      worst = Math.max(worst, now - before);
      before = now;
    }
    report("million_requests_per_second", count / secondsSince(start) / 1e6);
    report("worst_request_ms", worst / 1e6);
    return checksum;
  }

  static void stayMostlyIdle() {
    try {
      for (;; Thread.sleep(100)) temporaries[0] = new Entry[6];
    } catch (InterruptedException interrupted) {
      throw new IllegalStateException(interrupted);
    }
  }

  public static void main(String[] arguments) {
    live = Long.parseLong(arguments[1]);
    allocated = Long.parseLong(arguments[2]);
    state = Long.parseLong(arguments[5]);
    for (int threads = 1; threads < Integer.parseInt(arguments[4]); ++threads) {
      Thread thread = new Thread(Workloads::stayMostlyIdle);
      thread.setDaemon(true);
      thread.start();
    }
    long checksum = switch (arguments[0]) {
      case "trees" -> trees();
      case "graph" -> collectedSumOf(growGraph());
      case "list" -> collectedSumOf(growList());
      case "data" -> data();
      case "grow" -> grow();
      case "requests" -> requests();
      default -> throw new IllegalArgumentException("no workload " + arguments[0]);
    };
    System.out.println("checksum " + Long.toUnsignedString(checksum));
  }
}
