"""The labels that set a numeric target's mean and deviation, by a direct search over the possible cut-offs."""

import math
import statistics


def drop_outliers(labels, logarithmic):
    """Return `labels` without the largest allowed set that a wide gap separates from the median."""
    median = statistics.median(labels)
    distances = sorted(abs(label - median) for label in labels if label != median)
    max_outlier_count = max(len(distances) // 20, min(3, (len(distances) + 1) // 4))
    for inlier_count in range(len(distances) - max_outlier_count, len(distances)):
        inliers, cutoff = distances[:inlier_count], distances[inlier_count]
        has_gap = cutoff >= 4 * inliers[-1] or (logarithmic and cutoff - inliers[-1] >= math.log(3))
        min_z_score = (8 if logarithmic else 16) * max(1, 10 / inlier_count) ** 2
        if has_gap and cutoff >= min_z_score * math.hypot(*inliers) / math.sqrt(inlier_count):
            return [label for label in labels if abs(label - median) < cutoff]
    return list(labels)
