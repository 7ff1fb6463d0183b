#include <iostream>

struct Node { int value; Node* next; };
__managed__ int visited = 100;

__global__ void reverse(Node** head) {
    Node* done = nullptr;
    while (Node* node = *head) *head = node->next, node->next = done, done = node, node->value *= 2, ++visited;
    *head = done;
}

int main() {
    Node** head;
    cudaMallocManaged(&head, sizeof *head);
    *head = nullptr;
    for (int i = 0; i < 5; ++i) {
        Node* node;
        cudaMallocManaged(&node, sizeof *node);
        *node = {i, *head};
        *head = node;
    }
    visited += 10;
    reverse<<<1, 1>>>(head);
    cudaDeviceSynchronize();
    for (Node* node = *head; node; node = node->next) std::cout << node->value << ' ';
    std::cout << visited << std::endl;
}
