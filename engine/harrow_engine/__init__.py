"""The farm itself: task graphs, scheduling, scaling, storage and logs. It knows neither Kubernetes nor HTTP."""
