// A queue of nodes that carry their own `previous` and `next`.
#pragma once

namespace gleaner {

template <typename Node>
class IntrusiveList {
 public:
  [[nodiscard]] Node* front() const { return first_; }

  void push_back(Node& node) {
    node.previous = last_;
    node.next = nullptr;
    (last_ != nullptr ? last_->next : first_) = &node;
    last_ = &node;
  }

  void remove(Node& node) {
    (node.previous != nullptr ? node.previous->next : first_) = node.next;
    (node.next != nullptr ? node.next->previous : last_) = node.previous;
  }

 private:
  Node* first_ = nullptr;
  Node* last_ = nullptr;
};

}  // namespace gleaner
